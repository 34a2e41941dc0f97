"""Reads offline data, checks it against the specs and joins its rows into frames, without torch.

A row is one agent's step, and a record is a row converted to the specs' shapes and dtypes. The
names exported here are the interface for a `DatasetFormat`'s reader and writer.
"""

from shapewright.dataset.rows import OBS_COLUMNS, Block, DataFile, Place, Rows, missing_package

__all__ = ["OBS_COLUMNS", "Block", "DataFile", "Place", "Rows", "missing_package"]
