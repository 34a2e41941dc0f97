"""Makes a new process lack what macOS or Windows lacks, as far as Shapewright's own code goes."""

from pathlib import Path

_LACKS = {
    "macos": {
        "os": "sched_getaffinity sched_setaffinity sched_setscheduler memfd_create posix_fallocate"
    },
    "windows": {
        "os": "sched_getaffinity sched_setscheduler sched_yield memfd_create posix_fallocate "
        "getuid geteuid getpgrp killpg setsid fork sysconf ftruncate",
        "signal": "SIGHUP SIGKILL SIGUSR1 SIGUSR2 SIGURG SIGIO SIGVTALRM SIGALRM pthread_kill",
    },
}
_CODE = """
import builtins, os, signal, sys, types

def without(module, names):
    copy = types.ModuleType(module.__name__)
    vars(copy).update({{k: v for k, v in vars(module).items() if k not in names.split()}})
    return copy

stand_ins = {{name: without(sys.modules[name], names) for name, names in {lacks!r}.items()}}
real_import = builtins.__import__

def importing(name, globals=None, *args, **kwargs):
    is_ours = (globals or {{}}).get("__name__", "").startswith("shapewright")
    return (is_ours and stand_ins.get(name)) or real_import(name, globals, *args, **kwargs)

builtins.__import__ = importing
from shapewright import linux, machine
linux.IS_LINUX, machine.IS_WINDOWS = False, {is_windows}
"""


def as_on(system):
    """Returns environment variables under which new interpreters, workers too, act as on it."""
    (folder := Path(system).absolute()).mkdir(exist_ok=True)
    code = _CODE.format(lacks=_LACKS[system], is_windows=system == "windows")
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": f"{folder}:{Path(__file__).parent}"}
