"""The commands that inspect a config: `shapewright check`, `explain`, `probe` and `schema`."""

import json
import re
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from textwrap import fill
from typing import Any

from shapewright.checker.schema import experiment_schema
from shapewright.cli.output import console, show_diagnostics
from shapewright.cli.plan_table import plan_table
from shapewright.cli.usage import file_and_overrides, files_and_overrides, parser_for
from shapewright.config import Loader
from shapewright.diagnostics.render import as_annotation, as_json
from shapewright.diagnostics.wording import counted
from shapewright.plan import Plan
from shapewright.preflight.checking import Report, check_all, compose_and_check
from shapewright.preflight.probing import expand_shorthand, probe_env
from shapewright.preflight.subjects import config_files, presets, subjects
from shapewright.registry import all_codes
from shapewright.shapes import Spec

_CODE = re.compile(r"[A-Za-z]+\d+")
_PROBE_HELP = """Prints the YAML that declares an env, given its id or `module.callable` and its
arguments as `name=value`. Given a config with specs, reports where the live env differs."""


def check(argv: Sequence[str]) -> int:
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
    _show_report(report, args.format)
    return int(not report.ok or (args.strict and bool(report.diagnostics)))


def _show_report(report: Report, output_format: str) -> None:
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


def explain(argv: Sequence[str]) -> int:
    description = "Shows every key's shape at every stage, or what a diagnostic's code means."
    parser = parser_for("explain", description, "FILE or CODE")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    args = parser.parse_intermixed_args(argv)
    if len(args.words) == 1 and _CODE.fullmatch(args.words[0]):
        codes = all_codes()
        if not (code := codes.get(args.words[0].upper())):
            parser.error(f"there is no code `{args.words[0]}`: there are {', '.join(codes)}")
        if args.format == "json":
            print(json.dumps({"code": code.id, **vars(code)}, indent=1))
        else:
            explanation = fill(code.explanation, 88, break_on_hyphens=False)
            print(f"{code.severity}[{code.id}]: {code.title}\n\n{explanation}")
        return 0

    file, overrides = file_and_overrides(parser, args.words, args.config_dir)
    verdict = compose_and_check(Loader(file, args.config_dir), overrides)
    if verdict.plan is None:
        _show_report(Report(1, verdict.diagnostics), args.format)
        return 1
    plan = verdict.plan.per_process()
    if args.format == "json":
        diagnostics = [as_json(diagnostic) for diagnostic in verdict.diagnostics]
        print(json.dumps({**_as_json(plan), "diagnostics": diagnostics}, indent=1))
    else:
        show_diagnostics(verdict.diagnostics, stderr=True)
        console().print(*plan_table(plan), sep="\n")
        if verdict.remark:
            print(f"note: {verdict.remark}")
    return 0


def _as_json(plan: Plan) -> dict[str, Any]:
    return {
        "stages": [
            {"name": stage.name, "keys": {key: _spec(spec) for key, spec in stage.keys.items()}}
            for stage in plan.stages
        ],
        "networks": {
            f"{group}.{name}": {
                "encoders": network.encoders,
                "inputs": network.input_width,
                "outputs": network.outputs,
            }
            for group, learning in plan.learning.items()
            for name, network in learning.networks.items()
        },
        "buffer_bytes": plan.buffer_bytes,
        "processes": plan.distributed.processes,
    }


def _spec(spec: Spec) -> dict[str, Any]:
    axes = {"axes": spec.names, "shape": spec.shape, "batch_axes": len(spec.batch)}
    classes = {"classes": spec.classes} if spec.classes else {}
    return {**axes, "dtype": spec.dtype, "kind": spec.kind, **classes}


def probe(argv: Sequence[str]) -> int:
    parser = parser_for("probe", _PROBE_HELP, "ENV or FILE")
    parser.add_argument("--library", help="the env's library (default: the first that accepts it)")
    parser.add_argument("--vary", default="", metavar="A,B", help="integer arguments to vary")
    args = parser.parse_intermixed_args(argv)
    file, overrides = file_and_overrides(parser, expand_shorthand(args.words), args.config_dir)
    vary = args.vary.replace(",", " ").split()
    result = probe_env(Loader(file, args.config_dir), overrides, args.library, vary)
    print(result.yaml or ("the env is as declared\n" if result.ok else ""), end="")
    show_diagnostics(result.diagnostics, stderr=True)
    return int(not result.ok)


def schema(argv: Sequence[str]) -> int:
    description = "Prints a JSON Schema of an experiment file, with the installed plugins' options."
    ArgumentParser("shapewright schema", description=description).parse_args(argv)
    print(json.dumps(experiment_schema(), indent=1))
    return 0
