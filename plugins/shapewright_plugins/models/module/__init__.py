"""The model `module`, which runs a user's `nn.Module`."""
