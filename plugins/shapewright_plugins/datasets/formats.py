"""The forms in which RLlib writes its offline data."""

from shapewright.component import DatasetFormat, Recipe, recipe

_HERE = "shapewright_plugins.datasets"


class JsonLines(DatasetFormat):
    """RLlib's JSON lines, or one JSON array.

    A line or an item is a `SampleBatch`, a `MultiAgentBatch` or one step. Columns may be packed.
    """

    name = "json"
    suffixes = (".json", ".jsonl", ".ndjson")

    def reader(self) -> Recipe:
        return recipe(f"{_HERE}.json_impl.read")

    def writer(self) -> Recipe:
        return recipe(f"{_HERE}.json_impl.write")


class Parquet(DatasetFormat):
    """Parquet files.

    A row is one agent's step. `policy_id` says whose, if there are several groups.
    """

    name = "parquet"
    suffixes = (".parquet", ".pq")

    def reader(self) -> Recipe:
        return recipe(f"{_HERE}.parquet_impl.read")
