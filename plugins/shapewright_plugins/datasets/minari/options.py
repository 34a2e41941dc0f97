"""The format that `dataset.format: minari` selects."""

from pathlib import Path

from shapewright.component import DatasetFormat, Recipe, recipe


class Minari(DatasetFormat):
    """A Minari dataset's folder, in any of its storage formats. It needs the extra `minari`."""

    name = "minari"
    suffixes = ()
    has_own_names = True

    @classmethod
    def index_of(cls, folder: Path) -> Path | None:
        for data in (folder / "data", folder):
            storages = (data / "main_data.hdf5", data / "0" / "metadata.json")
            if (index := data / "metadata.json").is_file() and any(map(Path.is_file, storages)):
                return index
        return None

    def reader(self) -> Recipe:
        return recipe("shapewright_plugins.datasets.minari.reader.read")
