"""The command line in processes that can be killed. They fork from one that has imported torch."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["shapewright.cli", "shapewright.learning.trainer", "torchrl.collectors", "torch._dynamo"]
)


def _main(words, log, first):
    from shapewright.cli import main

    if first:
        first()
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and `nohup` this
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(main(words))


@contextmanager
def started(*words, log="printed.txt", first=None):
    """`first` is called in the new process, before the command."""
    process = CONTEXT.Process(target=_main, args=([str(word) for word in words], log, first))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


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
