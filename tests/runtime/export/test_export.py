"""An exported policy takes the actions that `load` gives."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pettingzoo
import pytest
import torch

import shapewright
from experiments import box, discrete, echo, in_a_new_process, only, two_groups, written
from toy_envs import Echo

pytestmark = pytest.mark.trains

PLAYER = """
import json, sys
import mpe2, numpy as np, onnxruntime, pettingzoo

session = onnxruntime.InferenceSession("policy.onnx")
names = [each.name for each in session.get_outputs()]
env = pettingzoo.make("parallel", "mpe/simple_spread-v4")
seen, _ = env.reset(seed=3)
kinds = {"tensor(float)": "float32", "tensor(bool)": "bool"}
state = {i.name: np.zeros([1, *i.shape[1:]], kinds[i.type]) for i in session.get_inputs()[1:]}
played = []
while env.agents:
    given = {"observation": np.stack([seen[agent] for agent in env.agents])[None]}
    outputs = dict(zip(names, session.run(None, given | state)))
    state = {name: outputs[f"next_{name}"] for name in state}
    played.append(outputs["action"][0].tolist())
    seen, *_ = env.step(dict(zip(env.agents, played[-1])))
assert not {"torch", "shapewright"} & set(sys.modules)
print(json.dumps(played))
"""


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=lstm", "transforms=[{type:normalize},{type:stack_frames,n:3},{type:agent_id}]"],
        ["model=gru", "algorithm=qmix", "algorithm.updates=2"],
    ],
    ids=["lstm", "gru"],
)
def test_onnxruntime_alone_plays_a_real_env_as_load_does(cli, overrides):
    few = ["collector.frames_per_batch=256", "collector.total_frames=256", "eval.episodes=0"]
    result = shapewright.run("env=simple_spread", "logger=none", *few, *overrides)
    status, output = cli("export", result.folder, "--out", "policy.onnx")
    assert (status, "[batch, agent=3, feature=18]" in output) == (0, True), output
    played = in_a_new_process(written(PLAYER, "play.py"))
    assert played.returncode == 0, played.stderr

    env = pettingzoo.make("parallel", "mpe/simple_spread-v4")
    (seen, infos), expected = env.reset(seed=3), []
    act = shapewright.load(result.folder).start(env)
    while env.agents:
        actions = act(seen, infos)
        expected.append([int(action) for action in actions.values()])
        seen, *_, infos = env.step(actions)
    assert json.loads(played.stdout.splitlines()[-1]) == expected
    assert len(np.unique(expected)) > 1


LEAVES = {
    "index": discrete(3, start=1),
    "others": box({"entity": 3}, {"feature": 2}),
    "pixels": box({"height": 12}, {"width": 10}, {"channel": 3}, dtype="uint8"),
}
MASKED = {"action": discrete(4, start=-1), "action_mask": {"kind": "binary", "shape": [4]}}
NUMBERS = {"action": box(2, low=0, high=[1, 5])}
PICTURES = "transforms=[{type:resize,height:6,width:5},{type:grayscale},{type:to_image}]"
TEAM = "model={type:module,target:user_modules.TeamTransformer,scope:team}"


def runner(file):
    if file.endswith(".pt2"):
        module = torch.export.load(file).module()
        return lambda inputs: module(*map(torch.from_numpy, inputs.values())).numpy()
    session = onnxruntime.InferenceSession(file)
    return lambda inputs: session.run(["action"], inputs)[0]


@pytest.mark.parametrize("file", ["policy.onnx", "policy.pt2"])
@pytest.mark.parametrize(
    ("action", "overrides"),
    [
        (MASKED, [PICTURES, "algorithm.share_parameters=false"]),
        (MASKED, ["algorithm=iql", "model=gnn"]),
        (NUMBERS, ["algorithm=isac", "model=attention"]),
        (NUMBERS, [TEAM, "buffer.transforms=[{type:one_hot}]"]),
    ],
    ids=["pictures", "gnn", "attention", "module"],
)
def test_masks_deaths_and_transforms_come_along(file, action, overrides):
    config = echo({"observation": LEAVES, **action}, agents=3)
    config["env"]["args"] |= {"dies": {"1": 2}, "length": 6}
    few = ["algorithm.updates=2"] * overrides[0].startswith("algorithm=")
    folder = shapewright.run(config, *overrides, *few).folder
    signature, env = shapewright.export(folder, file), Echo(**config["env"]["args"])
    run, act = runner(file), shapewright.load(folder).start(env)
    seen, _ = env.reset(seed=1)
    last = {}
    while env.agents:
        last |= {
            a: each if "action_mask" in each else {"observation": each} for a, each in seen.items()
        }
        given = {
            f"observation.{n}": [each["observation"][n] for each in last.values()] for n in LEAVES
        }
        given["action_mask"] = [each.get("action_mask") for each in last.values()]
        given["alive"] = [agent in env.agents for agent in last]
        (actions,) = run(
            {n: np.array([given[n]], spec.dtype) for n, spec in signature.inputs.items()}
        )
        expected = act(seen)
        assert np.allclose(actions[given["alive"]], list(expected.values()), atol=1e-3)
        seen, *_ = env.step(expected)


def test_the_action_is_in_the_envs_own_encoding():
    config = echo({"observation": box(2), "action": discrete(3, start=4)})
    config["specs"]["team"]["action"] = {"kind": "one_hot", "shape": [3]}
    module = shapewright.load(shapewright.run(config).folder).module()
    actions = module(torch.randn(50, 2, 2))
    assert (isinstance(module, torch.nn.Module), actions.shape) == (True, (50, 2))
    assert set(actions.unique().tolist()) == {4, 5, 6}


def test_a_group_is_chosen_by_name(cli):
    transforms = [{"type": "stack_frames", "n": 2}, {"type": "agent_id"}]
    folder = shapewright.run(two_groups(discrete(2), box(1), transforms=transforms)).folder
    status, output = cli("export", folder, "--out", "p.pt2")
    assert (status, "name `reds` or `blues`" in output) == (1, True)
    assert list(shapewright.export(folder, "p.pt2", group="blues").inputs) == [
        "observation",
        "frames_0",
        "started",
    ]
    assert cli("export", folder, "--out", "p.txt", "--group", "reds")[0] == 1


def test_a_torchrl_transform_comes_along_unless_it_has_a_memory():
    def trained(target, args, output):
        transform = {
            "type": "torchrl",
            "target": target,
            "args": args,
            "keys": ["team.observation"],
            "output": output,
        }
        return shapewright.run(
            echo({"observation": box(2), "action": box(1)}, transforms=[transform])
        ).folder

    shapewright.export(trained("ObservationNorm", {"loc": 1.0, "scale": 3.0}, {}), "scaled.pt2")
    with pytest.raises(shapewright.Fault) as raised:
        shapewright.export(
            trained("CatFrames", {"N": 2, "dim": -1}, {"team.observation": box(4)}), "p.pt2"
        )
    assert (only(raised.value).key, Path("p.pt2").exists()) == ("transforms.0", False)


@pytest.mark.filterwarnings("ignore:warning.S705")
def test_a_file_that_acts_otherwise_is_not_written():
    model = {"type": "module", "target": "user_modules.AlwaysDropping"}
    config = echo({"observation": box(2), "action": box(1, low=-1, high=1)}, model=model)
    folder = shapewright.run(config, "algorithm=iddpg", "algorithm.updates=1").folder
    with pytest.raises(shapewright.Fault, match="acts otherwise"):
        shapewright.export(folder, "p.pt2")
    assert not Path("p.pt2").exists()
