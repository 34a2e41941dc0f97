"""The command line: `shapewright ARGS`, or `python run.py ARGS`."""

import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from shapewright.cli.output import show_diagnostics
from shapewright.cli.usage import TRUST
from shapewright.diagnostics import Fault
from shapewright.diagnostics.render import printable
from shapewright.runs.signals import Stopped
from shapewright.runs.trust import trusting
from shapewright.tracking.settings import is_under_agent

_COMMANDS = {
    "run": "run.main",
    "check": "configs.check",
    "explain": "configs.explain",
    "probe": "configs.probe",
    "schema": "configs.schema",
    "resume": "sweep.resume",
    "study": "study.main",
    "status": "status.main",
    "eval": "policies.evaluate",
    "export": "policies.export",
    "record": "policies.record",
    "match": "policies.match",
    "report": "report.main",
}
"""Each command's module and function. Only the one that runs is imported."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0 on success, 1 if the config or run failed, 2 for bad usage."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    trust, words = TRUST in words, [word for word in words if word != TRUST]
    module, function = _COMMANDS[words.pop(0) if words and words[0] in _COMMANDS else "run"].split(
        "."
    )
    command: Callable[[list[str]], int] = getattr(import_module(f"{__name__}.{module}"), function)
    try:
        with trusting(trust):
            return command(words)
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            raise
        return stop.code or 0
    except Fault as fault:
        show_diagnostics(fault.diagnostics, stderr=True)
        return 1
    except Stopped as stop:
        folder = f" {printable(shlex.quote(str(stop.folder)))}" if stop.folder else ""
        message = f"interrupted: the run is saved, and `shapewright resume{folder}` continues it"
        print(f"\n{message}", file=sys.stderr)
        # `wandb agent` stops runs to save time, and would count this status as a failure.
        return 0 if is_under_agent() else 128 + stop.number
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader closed the pipe. Redirect stdout, or flushing it at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
