"""Trains with graphs that are traced and guarded as usual, but replayed without being compiled."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import pytest
from torch._ops import OpOverloadPacket

from experiments import untimed
from shapewright.backend.graphs import compiler
from shapewright.learning.trainer import Trainer
from shapewright.tracking import Sink


class Notes(Sink):
    def __init__(self):
        self.texts = []

    def note(self, text):
        self.texts.append(text)


class Run(NamedTuple):
    metrics: list
    notes: list
    warnings: list
    replays: int

    @property
    def compiled(self):
        return [note[9:-1] for note in self.notes if note.startswith("Compiled ")]


@contextmanager
def replaying():
    """Replaces the compiler by the traced graph itself. Yields a list that grows at each replay."""
    replays = []

    def backend(module, inputs, report):
        # To choose among overloads, torch reads the arguments, which would end a CUDA capture.
        assert not [node for node in module.graph.nodes if type(node.target) is OpOverloadPacket]
        return lambda *tensors: replays.append(None) or module.forward(*tensors)

    with patch.multiple(compiler, compiled_for_cpu=backend, missing_compiler=lambda: None):
        yield replays


def trained(plan, replays=(), **changes):
    notes, warnings = Notes(), []
    with Trainer(plan.replace(**changes), notes, warn=warnings.append) as trainer:
        metrics = untimed(list(trainer.train()))
    return Run(metrics, notes.texts, [w for w in warnings if w.code == "S522"], len(replays))


def always_repaid():
    """Makes `compile: auto` take any run as long enough."""
    return patch.object(compiler.Job, "is_repaid", lambda *_: True)


def replayed(plan, mode=True):
    with replaying() as replays, always_repaid():
        return trained(plan, replays, compile=mode)


def assert_learns_as_eager(run, plan, tolerance=1e-4):
    eager = trained(plan, compile=False).metrics
    assert run.metrics == [pytest.approx(row, rel=tolerance, abs=tolerance) for row in eager]
