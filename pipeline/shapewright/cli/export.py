"""The command `shapewright export`, which writes a trained policy for use without Shapewright."""

from collections.abc import Sequence
from pathlib import Path

from shapewright.cli.output import aligned, console, warn
from shapewright.cli.usage import folder_and_overrides, parser_for
from shapewright.jobs.exporting import export_policy
from shapewright.jobs.trained import PolicySource


def main(words: Sequence[str]) -> int:
    description = "Writes a group's greedy policy, with its transforms, for ONNX or torch.export."
    parser = parser_for("export", description, "RUN_DIR or CHECKPOINT", presets=False)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="an .onnx or a .pt2; by default RUN_DIR/policy.onnx",
    )
    parser.add_argument("--group", help="which, if the run has several")
    given = parser.parse_intermixed_args(words)
    path, overrides = folder_and_overrides(parser, given.words)

    source = PolicySource.trained(path, overrides, warn)
    assert source.folder is not None
    out = given.out or source.folder.path / "policy.onnx"
    with source.config.locating():
        signature = export_policy(source, out, given.group)
    rows = [
        [role, name, f"[{', '.join(['batch', *map(str, spec.axes[1:])])}]", spec.dtype]
        for role, specs in (("input", signature.inputs), ("output", signature.outputs))
        for name, spec in specs.items()
    ]
    console().print(f"Wrote {out}", *aligned(rows, "  "), sep="\n")
    return 0
