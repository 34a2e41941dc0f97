"""Transforms of pictures, which are known by axes named `height`, `width` and `channel`."""
