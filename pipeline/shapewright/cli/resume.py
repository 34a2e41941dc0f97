"""The command `shapewright resume`, which continues a run or a sweep."""

from collections.abc import Sequence

from shapewright.cli.sweep import watch_resumed, watch_sweep
from shapewright.cli.usage import folder_and_overrides, parser_for
from shapewright.runs.folder import SWEEP, RunFolder
from shapewright.sweeps.sweep import Sweep


def main(argv: Sequence[str]) -> int:
    description = "Resumes a run from its last complete checkpoint, or finishes a sweep."
    parser = parser_for("resume", description, "RUN_DIR or SWEEP_DIR", presets=False)
    folder, overrides = folder_and_overrides(parser, parser.parse_intermixed_args(argv).words)
    if (folder / SWEEP).exists():
        return watch_sweep(Sweep.earlier(folder, overrides))
    watch_resumed(RunFolder(folder), overrides)
    return 0
