"""The forms that offline data comes in: RLlib's, numpy's and Minari's."""

from pathlib import Path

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


class Npz(DatasetFormat):
    """numpy's archives, with an array for each column.

    A row is one agent's step, as in Parquet. A Dict's leaves are the arrays `obs.NAME`.
    """

    name = "npz"
    suffixes = (".npz",)

    def reader(self) -> Recipe:
        return recipe(f"{_HERE}.npz_impl.read")


class Minari(DatasetFormat):
    """A Minari dataset's folder, in any of its storages. It needs the extra `minari`."""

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
        return recipe(f"{_HERE}.minari_impl.read")
