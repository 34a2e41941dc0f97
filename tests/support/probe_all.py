"""What `probe` prints must pass `check` and train one whole batch, unedited."""

import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import shapewright
from shapewright.cli import main
from shapewright.jobs.job import runtime_imported


def every_id():
    with runtime_imported():
        import gymnasium
        import mpe2  # noqa: F401 - it registers its envs
        import pettingzoo
    zoo = [
        name for name in pettingzoo.aec_registry if name.startswith(("butterfly", "sisl", "mpe"))
    ]
    return zoo + [
        name
        for name, spec in gymnasium.registry.items()
        if "classic_control" in str(spec.entry_point)
    ]


def trains(name):
    with Path("preset.yaml").open("w") as file, redirect_stdout(file):
        status = main(["probe", name])
    if status or main(["check", "--strict", "preset.yaml"]):
        return False
    try:
        shapewright.run(
            "preset.yaml", "collector.total_frames=1", "eval.max_steps=5", "logger=none"
        )
    except shapewright.Fault as fault:
        print(fault)
        return False
    return True


if __name__ == "__main__":
    names, failed = sys.argv[1:] or every_id(), []
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name in names:
            print(name, end=": ", flush=True)
            failed += [] if trains(name) else [name]
    print(
        f"{len(names) - len(failed)} of {len(names)} train" + (f"; not {failed}" if failed else "")
    )
    sys.exit(bool(failed))
