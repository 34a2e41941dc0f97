"""Compiling never changes what a user's code computes, and a run names what prevented it."""

import pytest

import pinned
import shapewright
from graphs import assert_learns_as_eager, replayed, replaying
from shapewright import Fault

pytestmark = pytest.mark.trains

UPDATE = "the update of `team`"
STAYS_COMPILED = [
    *("Penalised", "ReadsClock", "WithPredictor", "SamplesFromData", "CountsInPython"),
    *("SwitchesOnce", "FreezesALayer", "ChangesItsLearningRate", "HasASecondOptimiser"),
    *("ReadsGradients", "TurnsDropoutOff", "AddsAHook", "OverridesUpdate"),
    *("ReplacesAMethod", "WritesToTheMinibatch"),
]
CHANGES_A_VALUE = {
    "ReadsFrames": ("frames", "progress.frames"),
    "AnnealsABuiltInSetting": ("critic_coeff", "super().losses"),
    "ReadsAGlobal": ("SCALE", "return SCALE"),
    "ReadsADict": ("SETTINGS", "return SETTINGS"),
    "ReadsThroughAGetter": ("weight", ".weight"),
    "ReadsAnArray": ("weights", "weights"),
    "ReadsANewAttribute": ("bonus", "bonus"),
    "ReplacesATensor": ("scale", "scale"),
    "ClearsACachedProperty": ("scale", "self.scale"),
    "AnnealsAPrior": ("scale", "self.prior.log_prob"),
    "ReadsATensorDict": ("table", "self.table"),
    "CountsItsCalls": ("calls", "calls += 1"),
    "CountsInAClosure": ("calls", "def coefficient"),
    "KeepsAHistory": ("recent", "recent"),
    "Iterates": ("schedule", "schedule"),
    "DrawsInNumpy": ("rng", "rng"),
    "ReadsByComputedName": ("weight_0", "getattr"),
    "ReadsAllFields": ("size", "asdict"),
    "ReadsVars": ("vars", "vars("),
    "ReadsAnInstanceDict": ("__dict__", "__dict__"),
    "ReadsAUserDict": ("data", "self.table"),
    "ImportsASetting": ("WEIGHT", "import WEIGHT"),
}
CANNOT_BE_TRACED = {
    "ReadsAnItem": ("reads a tensor's value", ".item()"),
    "AssignsData": ("`.copy_()`", "self.mean.data ="),
    "Branches": ("reads a tensor's value", "> 0.1"),
    "GoesThroughNumpy": ("reads a tensor's value", ".numpy()"),
    "IndexesWithAMask": ("shape depends on values", "outputs > 0"),
    "ReadsTheTime": ("reads the clock", "time.time()"),
    "ReadsTheDate": ("reads the clock", "datetime.now()"),
    "ListsTensors": ("`torch.stack`", "torch.tensor(["),
    "ListsTensorsTheOldWay": ("reads a tensor's value", "FloatTensor"),
    "CapturesATensor": ("not passed as an argument", "lambda:"),
    "DrawsInPython": ("random numbers", "random.random()"),
    "StepsAnotherOptimiser": ("another optimiser", None),
}


def words_with(learner, iterations):
    pinned.copy_stored()
    sizes = f"collector={{frames_per_batch:8,total_frames:{8 * iterations}}} buffer.batch_size=4"
    words = f"discrete.yaml algorithm={{lr:0.03,epochs:3}} eval.episodes=0 {sizes}".split()
    return [*words, f"algorithm.learner=changing_code.{learner}"]


def plan_with(learner, iterations):
    return shapewright.check(words_with(learner, iterations)).plan


@pytest.mark.parametrize("learner", STAYS_COMPILED)
def test_a_learner_that_computes_with_tensors_stays_compiled(learner):
    run = replayed(plan := plan_with(learner, 3))
    assert UPDATE in run.compiled
    assert not run.warnings
    assert_learns_as_eager(run, plan)


@pytest.mark.parametrize("learner", CHANGES_A_VALUE)
def test_a_python_value_that_keeps_changing_is_named_and_never_stale(learner, monkeypatch):
    monkeypatch.setattr("shapewright.backend.graphs.compiler._MOST_CHANGES", 0)
    run = replayed(plan := plan_with(learner, 4))
    (warning,), (name, code) = run.warnings, CHANGES_A_VALUE[learner]
    assert f"{name}`" in warning.message
    assert warning.file.endswith("changing_code.py")
    assert code in warning.origin.text
    assert_learns_as_eager(run, plan)


@pytest.mark.parametrize("learner", CANNOT_BE_TRACED)
def test_code_that_cannot_be_traced_runs_eagerly_and_its_line_is_named(learner):
    run = replayed(plan := plan_with(learner, 3), "auto")
    (warning,), (reason, code) = run.warnings, CANNOT_BE_TRACED[learner]
    assert reason in warning.message
    assert code is None or code in warning.origin.text
    assert run.compiled == ["the policy's step"]
    assert_learns_as_eager(run, plan)


def test_a_function_is_traced_again_three_times_and_then_stays_eager():
    run = replayed(plan := plan_with("ReadsByComputedName", 7))
    again = f"Tracing {UPDATE} again: `weight_0` is changed from Python."
    assert run.notes.count(again) == 3
    assert len(run.warnings) == 1
    assert_learns_as_eager(run, plan)


def test_a_tensor_that_gets_another_layout_causes_another_trace():
    run = replayed(plan_with("TransposesATensor", 3))
    assert f"Tracing {UPDATE} again: `stride` is changed from Python." in run.notes


def test_a_change_that_no_guard_sees_is_caught_early_and_recorded_with_the_run():
    with replaying():
        result = shapewright.run(words_with("ReadsInNativeCode", 4), "compile=true", "logger=none")
    (warning,) = [warning for warning in result.warnings if warning.code == "S807"]
    assert "`loss_more`, so up to 2 calls of it may have been wrong" in warning.message


def test_with_compile_true_code_that_cannot_be_traced_is_an_error():
    with pytest.raises(Fault, match=r"(?s)S522.*changing_code.py.*\.item\(\)"):
        replayed(plan_with("ReadsAnItem", 3))


@pytest.mark.filterwarnings("ignore:.*S705")
def test_a_module_with_dropout_and_batch_norm_is_compiled():
    pinned.copy_stored()
    model = "model={type:module,target:changing_code.Regularised}"
    words = [*pinned.RUNS["iddpg"].split(), "~model", model, "collector.total_frames=80"]
    run = replayed(plan := shapewright.check(words).plan)
    assert UPDATE in run.compiled
    assert_learns_as_eager(run, plan)
