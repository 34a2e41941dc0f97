"""The format that `dataset.format: json` selects."""

from shapewright.component import DatasetFormat, Recipe, recipe


class JsonLines(DatasetFormat):
    """RLlib's JSON lines, or one JSON array.

    A line or item is a `SampleBatch`, a `MultiAgentBatch` or one step. Columns may be compressed.
    """

    name = "json"
    suffixes = (".json", ".jsonl", ".ndjson")

    def reader(self) -> Recipe:
        return recipe("shapewright_plugins.datasets.json.batches.read")

    def writer(self) -> Recipe:
        return recipe("shapewright_plugins.datasets.json.batches.write")
