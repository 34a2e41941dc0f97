"""The models `auto`, `mlp`, `cnn`, `gru` and `lstm`."""
