"""The format that `dataset.format: parquet` selects."""

from shapewright.component import DatasetFormat, Recipe, recipe


class Parquet(DatasetFormat):
    """Parquet files. A row is one agent's step, and `policy_id` names its group."""

    name = "parquet"
    suffixes = (".parquet", ".pq")

    def reader(self) -> Recipe:
        return recipe("shapewright_plugins.datasets.parquet.reader.read")
