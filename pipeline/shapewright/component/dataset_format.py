"""A dataset's file format: how its rows are read, and perhaps written."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

from shapewright.component.base import Component
from shapewright.component.recipe import Recipe


class DatasetFormat(Component):
    """A file format of datasets.

    Chosen by a file's suffix, or by `dataset.format`. `check` runs it, so it needs no torch.
    """

    suffixes: ClassVar[tuple[str, ...]]

    has_own_names: ClassVar[bool] = False
    """Whether it fixes its columns' names, so that `dataset.columns` does not apply."""

    @classmethod
    def index_of(cls, folder: Path) -> Path | None:
        """If a folder is one dataset of this format, returns the file that the reader is given."""
        return None

    @abstractmethod
    def reader(self) -> Recipe:
        """Builds an iterator of `shapewright.dataset.Block`s. The caller adds `file`."""

    def writer(self) -> Recipe | None:
        """Writes an iterable of `blocks` to the binary `file`, if the format can be recorded."""
        return None
