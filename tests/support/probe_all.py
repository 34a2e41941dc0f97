"""What `probe` prints must raise no false alarm, pass `check` and train a batch, unedited."""

import sys
import tempfile
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import shapewright
from shapewright.cli import main
from shapewright.component.env_adapter import Habits
from shapewright.runs.importing import runtime_imported

_HABITS = {"classic/hanabi-v5": ["reseed"]}
"""Those that these envs do have."""


def every_id():
    with runtime_imported():
        import gymnasium
        import mpe2  # noqa: F401 - it registers its envs
        import pettingzoo
    zoo = [
        name
        for name in pettingzoo.aec_registry
        if name.startswith(("butterfly", "sisl", "mpe", "classic"))
    ]
    return zoo + [
        name
        for name, spec in gymnasium.registry.items()
        if "classic_control" in str(spec.entry_point)
    ]


def trains(name):
    said = StringIO()
    with Path("preset.yaml").open("w") as file, redirect_stdout(file), redirect_stderr(said):
        status = main(["probe", name])
    settled = [name for name in Habits.model_fields if f"  {name}:" in Path(file.name).read_text()]
    if settled != _HABITS.get(name, []) or "[S5" in said.getvalue():
        print(f"an alarm: {settled}\n{said.getvalue()}")
        return False
    if status or main(["check", "--strict", "preset.yaml"]):
        return False
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"warning\[S514")
            warnings.filterwarnings("error", r"warning\[S512")
            brief = ["collector.total_frames=1", "eval.max_steps=5", "logger=none"]
            shapewright.run("preset.yaml", brief)
    except (shapewright.Fault, UserWarning) as fault:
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
