"""The command `shapewright schema`, which prints the JSON Schema of a config."""

import json
from argparse import ArgumentParser
from collections.abc import Sequence

from shapewright.checker.schema import experiment_schema


def main(argv: Sequence[str]) -> int:
    description = "Prints a JSON Schema of an experiment file, with the installed plugins' options."
    ArgumentParser("shapewright schema", description=description).parse_args(argv)
    print(json.dumps(experiment_schema(), indent=1))
    return 0
