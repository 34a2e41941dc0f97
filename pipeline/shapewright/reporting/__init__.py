"""Writes a page, figures and tables from the files of runs. Imports no torch."""
