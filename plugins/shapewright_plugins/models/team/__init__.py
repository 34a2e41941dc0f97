"""The models `attention` and `gnn`."""
