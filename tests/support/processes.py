"""The command line in processes that can be killed. They fork from one that has imported torch."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["shapewright.cli", "shapewright.runtime.training", "torchrl.collectors", "torch._dynamo"]
)


def _main(words, log):
    from shapewright.cli import main

    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(main(words))


@contextmanager
def started(*words, log="printed.txt"):
    process = _CONTEXT.Process(target=_main, args=([str(word) for word in words], log))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def status_of(process):
    process.join(120)
    return process.exitcode


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "it did not happen"
        time.sleep(0.001)


def iterations_of(folder):
    path = Path(folder, "metrics.jsonl")
    return path.read_text().count("\n") if path.exists() else 0
