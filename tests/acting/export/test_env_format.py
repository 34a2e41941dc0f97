"""A file takes what the env shows, and gives what the env takes."""

import numpy as np
import pytest
import torch

import shapewright
from experiments import box, discrete, echo, experiment
from exports import Spaced, runner
from toy_envs import Echo

pytestmark = pytest.mark.trains

DECLARED = {
    "vector": box(2, low=-1, high=1),
    "from_five": discrete(3, start=5),
    "dials": {"kind": "multi_categorical", "nvec": [2, 5]},
    "grid": {"kind": "multi_categorical", "nvec": [2, 3, 4, 2]},
    "uneven": box(2, low=0, high=[0.1, 0.3]),
    "unlike": box(2, low=1, high=2, agent_sizes=[2, 1]),
    "bits": {"kind": "binary", "shape": [2]},
}


def trained(observation, action, values=None, **sections):
    specs = {"observation": DECLARED[observation], "action": DECLARED[action]}
    if values:
        sections["model"] = {"type": "module", "target": "exports.Constant"}
        sections["model"]["args"] = {"values": values}
        sections["algorithm"] = {"lr": 1e-12}
    args = {"observation": observation, "action": action}
    config = experiment("Spaced", specs, args=args, **sections)
    config["env"]["target"] = "exports.Spaced"
    return shapewright.run(config).folder


@pytest.mark.parametrize(
    ("observation", "action", "file"),
    [("grid", "dials", "p.onnx"), ("dials", "grid", "p.pt2"), ("from_five", "bits", "p.pt2")],
)
def test_starts_shapes_and_dtypes_are_the_envs_own(observation, action, file):
    folder, env = trained(observation, action), Spaced(observation, action)
    shapewright.export(folder, file, sample=False)
    run, act = runner(file), shapewright.load(folder).start(env, greedy=True)
    observations, _ = env.reset(seed=0)
    while env.agents:
        (actions,) = run({"observation": np.stack(list(observations.values()))[None]})
        expected = np.stack(list(act(observations).values()))
        np.testing.assert_array_equal(actions, expected, strict=True)
        observations, *_ = env.step(dict(zip(env.agents, actions, strict=True)))


@pytest.mark.filterwarnings("ignore:warning.S7")
@pytest.mark.parametrize(
    ("action", "values", "expected"),
    [
        ("dials", [0, 1, 0, 0, 0, 1, 0], np.array([[0, 21], [0, 31]], np.int16)),
        ("uneven", [5, 5, 0, 0], np.array([[[0.1], [0.3]]] * 2)),  # float32(0.1) is too large
        ("unlike", [5, -5, 0, 0], np.array([[2, 1], [2, 0]], np.float32)),
    ],
)
def test_a_known_policy_gives_the_action_worked_out_by_hand(action, values, expected):
    module = shapewright.load(trained("vector", action, values)).module(sample=False)
    masks = [torch.ones(1, 2, 2, dtype=torch.bool)] if action == "unlike" else []
    (found,) = module(torch.zeros(1, 2, 2), *masks).numpy()
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.filterwarnings("ignore:warning.S7")
def test_a_transform_of_actions_applies_in_the_file_and_in_load():
    keys = {"in_keys": [], "in_keys_inv": ["team.action"], "out_keys_inv": ["team.action"]}
    halving = {"type": "torchrl", "target": "exports.Halving", "args": keys, "output": {}}
    folder = trained("vector", "vector", [5, -0.5, 0, 0], transforms=[halving])
    shapewright.export(folder, "p.pt2", sample=False)
    env = Spaced("vector", "vector")
    sent = shapewright.load(folder).start(env, greedy=True)(*env.reset())
    (actions,) = runner("p.pt2")({"observation": np.zeros((1, 2, 2), np.float32)})
    assert actions.tolist() == [action.tolist() for action in sent.values()] == [[0.5, -0.25]] * 2


def test_a_team_model_does_not_see_the_agent_that_a_fixed_policy_plays():
    model = {"type": "module", "target": "user_modules.DeepSet", "scope": "team"}
    config = echo({"observation": box(2), "action": box(1)}, agents=3, model=model)
    policy = shapewright.load(shapewright.run(config, "+policies.team_2.type=random").folder)
    env = Echo(**config["env"]["args"])
    observations, _ = env.reset(seed=0)
    sent = policy.start(env, greedy=True)(observations)
    stacked = torch.tensor(np.stack(list(observations.values()))[None])
    (actions,) = policy.module(sample=False)(stacked, torch.ones(1, 3, dtype=torch.bool))
    np.testing.assert_allclose(actions[:2], [sent["team_0"], sent["team_1"]], atol=1e-6)
