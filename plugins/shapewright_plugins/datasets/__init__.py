"""The file formats that `dataset.format` can name, and the code that their readers share."""

COMPONENT_MODULES = [f"{name}.options" for name in ("json", "parquet", "npz", "minari")]
