"""Recorded steps: read, compared with the specs, and joined into frames. It needs no torch."""

from shapewright.dataset.rows import FORMAT_VERSION, Block, DataFile, Rows

__all__ = ["FORMAT_VERSION", "Block", "DataFile", "Rows"]
