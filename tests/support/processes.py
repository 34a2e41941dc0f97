"""The command line in processes that can be killed. They fork from one that has imported torch."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from functools import partial
from multiprocessing import forkserver
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from shapewright import machine


def fork_server():
    """Returns the multiprocessing context whose processes fork from `preloaded.py`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preloaded"])
    # Before Python 3.12.8, the server does not inherit `sys.path`.
    with machine.environment(PYTHONPATH=str(Path(__file__).parent)):
        forkserver.ensure_running()
    return context


def _main(words, log, errors, first):
    from shapewright.cli import main

    if first:
        first()
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and `nohup` this
    for descriptor, name in ((1, log), (2, errors)):
        with Path(name).open("a") as file:
            os.dup2(file.fileno(), descriptor)
    sys.exit(main(words))


@contextmanager
def started(*words, log="printed.txt", errors=None, first=None):
    """`first` is called in the new process, before the command."""
    arguments = [str(word) for word in words], log, errors or log, first
    process = fork_server().Process(target=_main, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def in_a_forked_process(*words, path=None):
    """Runs the command line to its end, with the folder `path` first on `sys.path`.

    This saves seconds over `in_a_new_process`, which is for tests of what start-up imports.
    Do not use it with joblib: a forked process waits at its end for joblib's idle workers.
    """
    first = path and partial(_search_first, Path(path).absolute())
    with TemporaryDirectory() as folder:
        log, errors = Path(folder, "stdout"), Path(folder, "stderr")
        with started(*words, log=log, errors=errors, first=first) as process:
            process.join()
        return CompletedProcess(words, process.exitcode, log.read_text(), errors.read_text())


def _search_first(folder):
    sys.path.insert(0, str(folder))


def die_while_saving():
    """Has this process killed when it has written a checkpoint, and not yet renamed it."""
    sync = os.fsync

    def dying(descriptor):
        drafts = Path().glob("*/checkpoints/.*.partial")
        if any(os.path.samestat(os.fstat(descriptor), each.stat()) for each in drafts):
            os.kill(os.getpid(), signal.SIGKILL)
        sync(descriptor)

    os.fsync = dying


def status_of(process):
    process.join(120)
    return process.exitcode


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end, "it did not happen"
        time.sleep(0.001)


def iterations_of(folder):
    path = Path(folder, "metrics.jsonl")
    return path.read_text().count("\n") if path.exists() else 0
