"""The file formats of datasets."""
