"""The command `shapewright export`, which writes a trained policy for use without Shapewright."""

from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.output import aligned, console, warn
from shapewright.cli.usage import add_sampling_flags, folder_and_overrides, parser_for
from shapewright.config.snapshot import as_flow_yaml
from shapewright.runs.exporting import export_policy
from shapewright.runs.trained import PolicySource


def main(argv: Sequence[str]) -> int:
    description = "Writes a group's policy, with its transforms, for ONNX or torch.export."
    parser = parser_for("export", description, "RUN_DIR or CHECKPOINT", presets=False)
    out_help = "an .onnx or .pt2 file (default: RUN_DIR/policy.onnx)"
    parser.add_argument("--out", type=Path, metavar="FILE", help=out_help)
    parser.add_argument("--group", help="the group to export, if the run has several")
    add_sampling_flags(parser)
    args = parser.parse_intermixed_args(argv)
    path, overrides = folder_and_overrides(parser, args.words)

    source = PolicySource.trained(path, overrides, warn)
    with source.config.locating():
        file = export_policy(source, args.out, args.group, sample=args.sample)
    rows = [
        [role, name, f"[{', '.join(['batch', *map(str, spec.axes[1:])])}]", spec.dtype]
        for role, specs in (("input", file.inputs), ("output", file.outputs))
        for name, spec in specs.items()
    ]
    acts = "It samples its actions." if file.samples else "It takes greedy actions."
    console().print(f"Wrote {file.path}", *aligned(rows, "  "), acts, sep="\n")
    if file.wrappers:
        rows = [[w["target"], as_flow_yaml(w["args"]) if w["args"] else ""] for w in file.wrappers]
        heading = "It needs these `env.wrappers` around the env, innermost first:"
        console().print(heading, *aligned(rows, "  "), sep="\n")
    return 0
