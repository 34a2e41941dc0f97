# As `gru`, with an LSTM.
type: lstm
