"""The command `shapewright explain`, which shows a config's shapes or what a code means."""

import json
import re
from collections.abc import Sequence
from textwrap import fill
from typing import Any

from shapewright.cli.check import show_report
from shapewright.cli.output import console, show_diagnostics
from shapewright.cli.plan_table import plan_table
from shapewright.cli.usage import file_and_overrides, parser_for
from shapewright.config import Loader
from shapewright.diagnostics.render import as_json
from shapewright.plan import Plan
from shapewright.preflight.checking import Report, compose_and_check
from shapewright.registry import all_codes
from shapewright.shapes import Spec

_CODE = re.compile(r"[A-Za-z]+\d+")


def main(argv: Sequence[str]) -> int:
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
        show_report(Report(1, verdict.diagnostics), args.format)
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
    classes = {"classes": spec.classes} if spec.classes else {}
    return {
        "axes": spec.names,
        "shape": spec.shape,
        "batch_axes": len(spec.batch),
        "dtype": spec.dtype,
        "kind": spec.kind,
        **classes,
    }
