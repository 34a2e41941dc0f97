"""The format that `dataset.format: npz` selects."""

from shapewright.component import DatasetFormat, Recipe, recipe


class Npz(DatasetFormat):
    """NumPy archives, with an array for each column, or `obs.NAME` for each entry of a Dict."""

    name = "npz"
    suffixes = (".npz",)

    def reader(self) -> Recipe:
        return recipe("shapewright_plugins.datasets.npz.reader.read")

    def writer(self) -> Recipe:
        return recipe("shapewright_plugins.datasets.npz.writer.write")
