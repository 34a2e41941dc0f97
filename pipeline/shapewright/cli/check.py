"""The command `shapewright check`, which validates configs without training."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from shapewright.cli.output import show_diagnostics
from shapewright.cli.usage import files_and_overrides, parser_for
from shapewright.diagnostics.render import as_annotation, as_json
from shapewright.diagnostics.wording import counted
from shapewright.preflight.checking import Report, check_all
from shapewright.preflight.subjects import config_files, presets, subjects


def main(argv: Sequence[str]) -> int:
    parser = parser_for("check", "Checks configs and sweeps without training.", "FILE or DIR")
    parser.add_argument("--all", action="store_true", help="check every preset too")
    parser.add_argument("--build", action="store_true", help="also import and test your own code")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")
    parser.add_argument("--format", choices=["text", "json", "github"], default="text")
    parser.add_argument("--multirun", "-m", action="store_true", help="accepted, but not needed")
    args = parser.parse_intermixed_args(argv)
    paths, overrides = files_and_overrides(parser, args.words, args.config_dir)
    for path in paths:
        if path.is_dir() and not config_files(path):
            parser.error(f"`{path}` holds no .yaml or .yml file")

    named = subjects(paths, overrides, args.config_dir) if paths or not args.all else ()
    shipped = presets(overrides, args.config_dir) if args.all else ()
    report = check_all(chain(shipped, named), build=args.build)
    show_report(report, args.format)
    return int(not report.ok or (args.strict and bool(report.diagnostics)))


def show_report(report: Report, output_format: str) -> None:
    if output_format == "json":
        diagnostics = [as_json(diagnostic) for diagnostic in report.diagnostics]
        summary = {"configs": report.configs, "diagnostics": diagnostics, "remarks": report.remarks}
        print(json.dumps(summary, indent=1))
        return
    if output_format == "github":
        for diagnostic in report.diagnostics:
            print(as_annotation(diagnostic))
    else:
        show_diagnostics(report.diagnostics, stderr=False)
    for remark in report.remarks:
        print(f"note: {remark}")
    severities = Counter(diagnostic.severity for diagnostic in report.diagnostics)
    faults = ", ".join(counted(count, name) for name, count in sorted(severities.items()))
    print(f"{counted(report.configs, 'config')} checked: {faults or 'no faults'}")
