"""The command `shapewright probe`, which declares a live env or compares it with its YAML."""

from collections.abc import Sequence

from shapewright.cli.output import show_diagnostics
from shapewright.cli.usage import files_and_overrides, parser_for
from shapewright.preflight.probing import probe_env, spelt_out

_DESCRIPTION = """Given an env's id or `module.callable`, and its arguments as `name=value`, prints
the YAML that declares it. Given a config that has specs, reports where the live env differs."""


def main(words: Sequence[str]) -> int:
    parser = parser_for("probe", _DESCRIPTION, "ENV or FILE")
    parser.add_argument("--library", help="the env's library, if the first that takes it is wrong")
    parser.add_argument(
        "--vary", default="", metavar="A,B", help="integer arguments to find formulas of"
    )
    given = parser.parse_intermixed_args(words)
    paths, overrides = files_and_overrides(parser, spelt_out(given.words), given.config_dir)
    file, vary = paths[0] if paths else None, given.vary.replace(",", " ").split()
    found = probe_env(file, overrides, given.config_dir, given.library, vary)
    print(found.yaml or "the env is as declared\n" * found.ok, end="")
    show_diagnostics(found.diagnostics, stderr=True)
    return int(not found.ok)
