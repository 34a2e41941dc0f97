"""The released main as a baseline, and empty caches for a first run."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_COMMIT, _ROOT = "8b76a19", Path(__file__).parents[1]


@contextmanager
def released() -> Iterator[dict[str, str]]:
    """Unpacks the release from git. Yields the environment variables that make Python import it."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", _COMMIT], cwd=_ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        paths = os.pathsep.join(f"{folder}/{name}" for name in ("pipeline", "plugins"))
        yield os.environ | {"PYTHONPATH": paths}


@contextmanager
def empty_cache() -> Iterator[dict[str, str]]:
    """Yields environment variables with which no graph and no twin has been compiled yet."""
    with tempfile.TemporaryDirectory() as folder:
        yield os.environ | {"SHAPEWRIGHT_CACHE": folder, "NUMBA_CACHE_DIR": folder}


def use_one_core() -> None:
    """Keeps this process and its children on one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
