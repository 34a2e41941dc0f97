"""`check --build` refuses each faulty module at its line, and no sound one."""

import inspect
import json
from pathlib import Path

import pytest

import shapewright
import user_modules
from experiments import box, discrete, echo, in_a_new_process, only, written

SPECS = {"observation": box({"row": 5}, {"feature": 4}), "action": discrete(3)}
SOUND = {
    "agent": "Flat Normed BatchNormed ZeroGated StableSoftmax Experts Spectral FrozenFeatures "
    "lazy Convolutional Convolutional1d OverRows Transformer SequenceFirst Scanning InPlace",
    "team": "Normed DeepSet MaxPool Attending TeamTransformer Messages",
}
FAULTY = {
    ("S701", "agent"): "ExtraAxis OneTooMany Transposed SqueezedValue Unflattened FixedBatch "
    "Squeezing Infinite WarnedAndSqueezing",
    ("S701", "team"): "Transposed Pooled InvertedMask",
    ("S702", "agent"): "AcrossTheBatch TransformerAcross SoftmaxOverRows Centred ScanningTheBatch "
    "WronglyViewed NumberedRows Remembering TinyGate",
    ("S702", "team"): "AcrossTheBatch CountingAllRows WronglyViewed",
    ("S703", "team"): "Unmasked MaskedAfterwards MeanOfAll NobodyToRead RulingOut DeadNeighbours",
    ("S704", "agent"): "PlainList Detached LooseWeight LooseProjection",
}


def config(name, scope="agent", agents=3, **sections):
    model = {"type": "module", "target": f"user_modules.{name}", "scope": scope}
    return echo(SPECS, agents=agents, model=model, **sections)


def built(name, scope="agent", *overrides, agents=3):
    return shapewright.check(config(name, scope, agents), *overrides, build=True)


@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize(("scope", "name"), [(s, n) for s in SOUND for n in SOUND[s].split()])
def test_a_sound_module_passes_without_a_warning(scope, name, agents):
    report = built(name, scope, agents=agents)
    assert not report.diagnostics, shapewright.Fault(*report.diagnostics)
    assert report.plan


@pytest.mark.parametrize(
    ("code", "scope", "name"), [(*key, n) for key in FAULTY for n in FAULTY[key].split()]
)
def test_a_faulty_module_is_refused_at_its_line(code, scope, name):
    assert shapewright.check(config(name, scope)).ok
    report = built(name, scope)
    fault = only(report)
    assert (fault.code, fault.key, report.ok, report.plan) == (code, "model.target", False, None)
    lines, first = inspect.getsourcelines(getattr(user_modules, name))
    for number in [number for number, line in enumerate(lines, first) if "# fault" in line]:
        assert (Path(fault.file).name, fault.line) == ("user_modules.py", number)


def test_a_squeeze_that_fails_only_with_one_agent_is_refused_with_one():
    assert built("SqueezingAgents", "team", agents=3).ok
    fault = only(built("SqueezingAgents", "team", agents=1))
    assert fault.label == "this also removes `agent=1`"
    assert "squeeze()" in fault.origin.text


def test_a_message_has_the_input_the_axis_and_both_shapes():
    fault = only(built("OneTooMany"))
    assert fault.message == "the network returns [7, 4], not [batch=7, outputs=3] float32"
    assert "`team.observation` is [batch=7, row=5, feature=4]" in fault.notes
    assert only(built("Unmasked", "team")).message == (
        "along axis 1, `agent=3`, a dead agent's `team.observation` changes a living one's outputs"
    )
    assert "one row of `alive` changes" in only(built("CountingAllRows", "team")).message


def test_a_critics_fault_is_put_at_the_critics_key():
    fault = only(built("Flat", "agent", "model.critic.target=user_modules.Centred"))
    assert fault.key == "model.critic.target"


@pytest.mark.parametrize(
    ("name", "code", "words", "under_iql"),
    [
        ("Idle", "S704", "`spare.weight` and `spare.bias`", 1),
        ("Dropping", "S705", "dropout", 0),
        ("CentredInTraining", "S705", "statistics of its batch", 1),
        ("Logarithmic", "S701", "finite for inputs from 0 to 1", 1),
    ],
)
def test_what_can_still_learn_brings_a_warning(name, code, words, under_iql):
    warning = only(built(name))
    assert (warning.code, warning.severity) == (code, "warning")
    assert words in warning.message
    assert len(built(name, "agent", "algorithm=iql").diagnostics) == under_iql


@pytest.mark.parametrize(("algorithm", "severity"), [("ippo", "error"), ("iql", "warning")])
def test_a_policy_that_is_random_as_it_acts_is_refused_only_by_ppo(algorithm, severity):
    critic = ["model.critic.type=mlp"] * (algorithm == "ippo")
    found = only(built("AlwaysDropping", "agent", f"algorithm={algorithm}", *critic))
    assert (found.code, found.severity) == ("S705", severity)


def test_a_team_module_on_rows_of_single_agents_is_refused_without_a_build():
    fault = only(shapewright.check(config("DeepSet", "team"), "buffer=agent_rows"))
    assert (fault.code, set(fault.keys) >= {"model.scope", "buffer.layout"}) == ("S301", True)


@pytest.mark.parametrize(
    ("code", "message", "line"),
    [
        ("def Net(:\n", "SyntaxError", 1),
        ("import torch\n1 / 0\n", "ZeroDivisionError", 2),
        ("def Net(inputs, outputs):\n    return inputs['obs']\n", "KeyError: 'obs'", 2),
        ("def Net(inputs, outputs):\n    return 1\n", "not an `nn.Module`", None),
        ("def Net(inputs): ...\n", "too many positional arguments", None),
        ("def Nett(inputs, outputs): ...\n", "nothing to call as `Net`", None),
    ],
)
def test_a_module_that_cannot_be_built_is_a_diagnostic(code, message, line):
    written(code, "folder/broken.py")
    model = {"type": "module", "target": "broken.Net"}
    fault = only(shapewright.check(written(echo(SPECS, model=model), "folder/e.yaml"), build=True))
    assert (fault.code, fault.key) == ("S501", "model.target")
    assert message in fault.message
    assert fault.file == ("folder/broken.py" if line else "folder/e.yaml")
    assert fault.line == line or not line


def test_a_forward_that_does_not_fit_the_scope_is_told_so():
    for name, scope in (("Pooled", "agent"), ("OverRows", "team")):
        assert "`scope: team`" in only(built(name, scope)).help


def test_a_missing_argument_is_named():
    written("def Net(inputs, outputs, width): ...\n", "needy.py")
    fault = only(built("Flat", "agent", "model.target=needy.Net"))
    assert (fault.key, "argument: 'width'" in fault.message) == ("model.args", True)


def test_a_misspelt_argument_is_named():
    fault = only(built("Flat", "agent", "model.args.widht=3"))
    assert (fault.key, fault.help) == ("model.args.widht", "did you mean `width`?")


@pytest.mark.slow
def test_plain_check_imports_nothing_of_the_users_and_build_keeps_its_json_clean():
    written("print('hello')\nfrom user_modules import Centred\n", "loud.py")
    file = written(echo(SPECS, model={"type": "module", "target": "loud.Centred"}))
    words = ["-X", "importtime", "-m", "shapewright", "check", file, "--format", "json"]
    plain, building = (in_a_new_process(*words, *flag) for flag in ([], ["--build"]))
    assert (plain.returncode, building.returncode) == (0, 1)
    assert "hello" not in plain.stdout + plain.stderr
    assert " torch" not in plain.stderr
    assert json.loads(building.stdout)["diagnostics"][0]["code"] == "S702"


@pytest.mark.trains
def test_a_run_makes_the_same_trial_before_it_makes_an_env():
    with pytest.raises(shapewright.Fault) as raised:
        shapewright.run(config("AcrossTheBatch"), "env.target=nowhere.Env", "specs.team.action.n=3")
    assert only(raised.value).code == "S702"
