"""The command `shapewright export`, which writes a trained policy for use without Shapewright."""

from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.output import aligned, console, warn
from shapewright.cli.usage import folder_and_overrides, parser_for
from shapewright.config.keys import as_flow
from shapewright.runs.exporting import export_policy
from shapewright.runs.trained import PolicySource


def main(words: Sequence[str]) -> int:
    description = "Writes a group's policy, with its transforms, for ONNX or torch.export."
    parser = parser_for("export", description, "RUN_DIR or CHECKPOINT", presets=False)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="an .onnx or a .pt2; by default RUN_DIR/policy.onnx",
    )
    parser.add_argument("--group", help="which, if the run has several")
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--sample",
        action="store_const",
        const=True,
        help="sample each action; by default, the file acts as the run scored better",
    )
    how.add_argument(
        "--greedy", dest="sample", action="store_const", const=False, help="take the best action"
    )
    given = parser.parse_intermixed_args(words)
    path, overrides = folder_and_overrides(parser, given.words)

    source = PolicySource.trained(path, overrides, warn)
    with source.config.locating():
        file = export_policy(source, given.out, given.group, sample=given.sample)
    rows = [
        [role, name, f"[{', '.join(['batch', *map(str, spec.axes[1:])])}]", spec.dtype]
        for role, specs in (("input", file.inputs), ("output", file.outputs))
        for name, spec in specs.items()
    ]
    acts = "It samples its actions." if file.samples else "It takes greedy actions."
    console().print(f"Wrote {file.path}", *aligned(rows, "  "), acts, sep="\n")
    if file.wrappers:
        rows = [[w["target"], as_flow(w["args"]) if w["args"] else ""] for w in file.wrappers]
        heading = "It needs these `env.wrappers` around the env, innermost first:"
        console().print(heading, *aligned(rows, "  "), sep="\n")
    return 0
