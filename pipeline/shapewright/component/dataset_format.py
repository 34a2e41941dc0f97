"""The interface of a dataset's file format."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

from shapewright.component.base import Component
from shapewright.component.recipe import Recipe


class DatasetFormat(Component):
    """A file format, chosen by suffix or by `dataset.format`. Its reader must not import torch."""

    suffixes: ClassVar[tuple[str, ...]]

    has_own_names: ClassVar[bool] = False
    """Whether the format fixes its column names, so that `dataset.columns` does not apply."""

    @classmethod
    def index_of(cls, folder: Path) -> Path | None:
        """Returns the file to give to the reader, if the whole folder is one dataset."""
        return None

    @abstractmethod
    def reader(self) -> Recipe:
        """Returns the recipe of an iterator of `Block`s. The caller adds `file`, a `DataFile`."""

    def writer(self) -> Recipe | None:
        """Returns a recipe that writes `blocks` to the binary `file`, or None if read-only."""
        return None
