"""The `torchrl` transform: any of TorchRL's, with an output that the user declares."""
