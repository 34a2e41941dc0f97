# Only metrics.jsonl and trace.jsonl.
mode: disabled
