"""The command `shapewright probe`, which declares a live env or compares it with its YAML."""

from collections.abc import Sequence

from shapewright.cli.output import show_diagnostics
from shapewright.cli.usage import file_and_overrides, parser_for
from shapewright.preflight.probing import expand_shorthand, probe_env

_DESCRIPTION = """Prints the YAML that declares an env, given its id or `module.callable` and its
arguments as `name=value`. Given a config with specs, reports where the live env differs."""


def main(argv: Sequence[str]) -> int:
    parser = parser_for("probe", _DESCRIPTION, "ENV or FILE")
    parser.add_argument("--library", help="the env's library (default: the first that accepts it)")
    parser.add_argument("--vary", default="", metavar="A,B", help="integer arguments to vary")
    args = parser.parse_intermixed_args(argv)
    file, overrides = file_and_overrides(parser, expand_shorthand(args.words), args.config_dir)
    vary = args.vary.replace(",", " ").split()
    result = probe_env(file, overrides, args.config_dir, args.library, vary)
    print(result.yaml or ("the env is as declared\n" if result.ok else ""), end="")
    show_diagnostics(result.diagnostics, stderr=True)
    return int(not result.ok)
