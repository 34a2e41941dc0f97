"""`check --build --strict` refuses each faulty memory, mixer and learner, and no sound one."""

from pathlib import Path

import pytest

import faulty_methods
import shapewright
import sound_methods
from experiments import clock, only, written

pytestmark = pytest.mark.trains
CODES = {
    "S701": "MisnamedExtra PooledExtra",
    "S702": "GruOverBatch CentredMemory AgentMajor SoftmaxRows BroadcastBias",
    "S703": "DeadSpeak MaskedQueries DeadInExtra PaddedLoss",
    "S704": "WrongDetach UntrainedPredictor DroppedBase",
    "S706": "UnprefixedLoss TeamBonus",
    "S707": "GeluMixer ValueGate",
    "S708": "OldMemory LostCell",
}
CODE_OF = {name: code for code, names in CODES.items() for name in names.split()}


def diagnostics(overrides):
    return shapewright.check("env=simple_spread", *overrides, build=True).diagnostics


@pytest.mark.parametrize("name", faulty_methods.CASES)
def test_a_faulty_one_is_found_in_the_users_file(name):
    found = diagnostics(faulty_methods.CASES[name])
    assert (CODE_OF[name], "faulty_methods.py") in [(d.code, Path(d.file).name) for d in found]


@pytest.mark.parametrize("name", sound_methods.CASES)
def test_a_sound_one_passes_without_a_warning(name):
    assert diagnostics(sound_methods.CASES[name]) == ()


def learner(body):
    header = "from shapewright_plugins.algorithms import PpoLearner\nclass Mine(PpoLearner):\n"
    written(header + body, "mine.py")
    return written(clock(sections={"algorithm": {"learner": "mine.Mine"}}))


@pytest.mark.parametrize("name", ["parts", "critic"])
def test_build_may_not_hide_what_the_learner_has(name):
    config = learner(f" def build(self):\n  self.{name} = {{}}\n")
    problem = only(shapewright.check(config, build=True))
    assert (f"`self.{name}`" in problem.message, problem.line) == (True, 4)


def test_each_point_of_a_sweep_is_tried_with_its_own_minibatch():
    config = learner(
        " def losses(self, minibatch, weights):\n"
        "  self.actor.outputs(minibatch).mean(2)\n"
        "  return super().losses(minibatch, weights)\n"
    )
    report = shapewright.check(config, "buffer.layout=[env,time],[env,time,agent]", build=True)
    assert only(report).code == "S706"


def test_an_extra_output_that_no_loss_uses_is_warned_of():
    model = "model={type:module,target:user_methods.Gru,memory:4,args:{extra:2}}"
    report = shapewright.check(clock(), model, "model.extra_outputs={extra:2}", build=True)
    assert (only(report).code, only(report).key, report.ok) == ("S704", "model.extra_outputs", True)
