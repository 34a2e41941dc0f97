"""An exported policy takes the actions that `load` gives."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
import torch

import shapewright
from experiments import ROOT, box, discrete, echo, in_a_new_process, only, written
from exports import runner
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
    status, output = cli("export", result.folder, "--out", "policy.onnx", "--greedy")
    assert (status, "[batch, agent=3, feature=18]" in output) == (0, True), output
    played = in_a_new_process(written(PLAYER, "play.py"))
    assert played.returncode == 0, played.stderr

    env = pettingzoo.make("parallel", "mpe/simple_spread-v4")
    (seen, infos), expected = env.reset(seed=3), []
    act = shapewright.load(result.folder).start(env, greedy=True)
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
NARROW = PICTURES.replace("width:5", "width:1")  # bytes that shrink much take another path
TEAM = "model={type:module,target:user_modules.TeamTransformer,scope:team}"


@pytest.mark.parametrize(
    ("file", "action", "overrides"),
    [
        ("policy.onnx", MASKED, [NARROW, "algorithm.share_parameters=false"]),
        ("policy.onnx", MASKED, ["algorithm=iql", "model=gnn"]),
        ("policy.onnx", NUMBERS, ["algorithm=isac", "model=attention"]),
        ("policy.onnx", NUMBERS, [TEAM, "buffer.transforms=[{type:one_hot}]"]),
        # Both formats are written from one traced program.
        ("policy.pt2", MASKED, [PICTURES, "algorithm.share_parameters=false"]),
        ("policy.pt2", NUMBERS, [TEAM, "buffer.transforms=[{type:one_hot}]"]),
    ],
    ids=["pictures", "gnn", "attention", "module", "pictures in pt2", "module in pt2"],
)
def test_masks_deaths_and_transforms_come_along(file, action, overrides):
    config = echo({"observation": LEAVES, **action}, agents=3)
    config["env"]["args"] |= {"dies": {"1": 2}, "length": 6}
    few = ["algorithm.updates=2"] * overrides[0].startswith("algorithm=")
    folder = shapewright.run(config, *overrides, *few).folder
    signature, env = shapewright.export(folder, file, sample=False), Echo(**config["env"]["args"])
    run, act = runner(file), shapewright.load(folder).start(env, greedy=True)
    assert not any(str(path).encode() in Path(file).read_bytes() for path in (ROOT, sys.prefix))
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


def test_the_documented_example_prints_what_it_shows_and_plays_an_episode(cli):
    page = (ROOT / "docs/export.md").read_text()
    commands, shown, code = re.findall(r"^```\w+\n(.*?)^```", page, re.M | re.S)[:3]
    training, exporting = (line.split()[2:] for line in commands.splitlines())
    brief = ["collector={num_envs:2,frames_per_batch:50,total_frames:50}", "eval.episodes=0"]
    assert cli(*training, *brief, "logger=none")[0] == 0
    assert cli(*exporting) == (0, shown)
    exec(code, variables := {})
    assert variables["hidden"].any()
