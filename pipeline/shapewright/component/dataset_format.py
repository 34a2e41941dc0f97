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
        """Returns the metadata file by which `folder` is read as one dataset, or None."""
        return None

    @abstractmethod
    def reader(self) -> Recipe:
        """Returns the recipe of a function that takes `file` and yields its rows in chunks."""

    def writer(self) -> Recipe | None:
        """Returns the recipe of a function that writes `blocks` of rows to `file`, or None."""
        return None
