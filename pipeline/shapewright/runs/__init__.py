"""Starting, resuming and storing runs, and using their trained policies."""
