# A policy with memory. `buffer.slice_len` is the length of the sequences that it learns from.
type: gru
