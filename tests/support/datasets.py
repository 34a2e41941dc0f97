"""Small datasets in RLlib's forms, and experiments that read them."""

import base64
import json
import pickle
from dataclasses import replace
from pathlib import Path

import lz4.frame
import numpy as np
import torch

from acting import as_tensors, rollout_of
from experiments import box, discrete, plan_of, written
from shapewright.acting.policy import random_policy
from shapewright.backend import randomness
from shapewright.backend.tensors import leaves
from shapewright.config import Loader
from shapewright.dataset.loading import loaded
from shapewright.runs.trained import PolicySource

SPECS = {"observation": box(2), "action": discrete(3)}
BEST = [(5 * state + 3) % 12 for state in range(13)]


def batch(steps=3, **columns):
    """One episode. A column that is given as None is left out."""
    line = {
        "type": "SampleBatch",
        "obs": [[t, 0.5] for t in range(steps)],
        "new_obs": [[t + 1, 0.5] for t in range(steps)],
        "actions": [t % 3 for t in range(steps)],
        "rewards": [1.5] * steps,
        "dones": [t == steps - 1 for t in range(steps)],
        "eps_id": [7] * steps,
    }
    return {name: column for name, column in (line | columns).items() if column is not None}


def step(t=0, **columns):
    """One agent's step, which is not its last."""
    line = {"obs": [t, 0], "new_obs": [t + 1, 0], "actions": 0, "rewards": 0, "dones": False}
    return line | {"eps_id": 7, "t": t} | columns


def saved(*lines, name="data.json"):
    return written("".join(json.dumps(line) + "\n" for line in lines).encode(), name)


def packed(value, protocol=5):
    data = value if isinstance(value, bytes) else pickle.dumps(value, protocol)
    return base64.b64encode(lz4.frame.compress(data)).decode()


def offline(specs=SPECS, *, agents=None, path="data.json", algorithm="bc", **dataset):
    agents = agents or {"team": 1}
    state = {"state": specs["state"]} if "state" in specs else {}
    own = {name: spec for name, spec in specs.items() if name != "state"}
    return {
        "agents": agents,
        "env": {"library": "none"},
        "specs": {group: json.loads(json.dumps(own)) for group in agents} | state,
        "dataset": {"path": str(path), "updates": 2, **dataset},
        "algorithm": {"type": algorithm},
        "logger": {"mode": "disabled"},
    }


def opened(config, *overrides):
    plan = plan_of(config, *overrides)
    return loaded(plan.dataset.source, plan.specs("env"))


def frames_of(config, *overrides):
    """All that a dataset holds, by key."""
    with opened(config, *overrides) as data:
        return data.read(np.arange(len(data))) | {"starts": data.starts}


def listed(frames):
    return {key: array.tolist() for key, array in frames.items()}


def thirteen_states(steps=4000, length=1000, habit=0.2, seed=0):
    """Only the action `BEST[state]` pays. The player is random, but for a bad habit."""
    rng, state, lines = np.random.default_rng(seed), 0, []
    for t in range(steps):
        action = (BEST[state] + 1) % 12 if rng.random() < habit else int(rng.integers(12))
        after = int(rng.integers(13))
        lines.append(
            {
                "type": "SampleBatch",
                "obs": [np.eye(13)[state].tolist()],
                "new_obs": [np.eye(13)[after].tolist()],
                "actions": [[action]],
                "rewards": [float(action == BEST[state])],
                "dones": [t % length == length - 1],
                "agent_index": [0],
                "eps_id": [f"P{t // length}"],
                "unroll_id": [0],
                "weights": [1.0],
            }
        )
        state = after
    return saved(*lines), {"observation": discrete(13), "action": discrete(12)}


def recorded(config, episodes, *overrides, name="data.json"):
    """Records random play. Returns the same episodes as the live env's transforms give them."""
    file = None if config is None else written(config, "live.yaml")
    agents = PolicySource.untrained(Loader(file).compose(overrides))
    Path(name).unlink(missing_ok=True)
    agents.record(Path(name), episodes, 0, policy="random")

    policy, steps = agents.learners(min(episodes, agents.plan.envs)).policy, {}
    policy = replace(policy, policies=random_policy(policy.plan).policies)
    with rollout_of(policy, randomness.derive_seed(0, episodes)) as rollout:
        for first in range(0, episodes, policy.plan.envs):
            for now, after, running in rollout.play_episodes(1000):
                for env in running.nonzero()[0].tolist():
                    frame = {
                        key: tensor[env].clone() for key, tensor in as_tensors(now, after).items()
                    }
                    steps.setdefault(first + env, []).append(frame)
    frames = [frame for episode in range(episodes) for frame in steps[episode]]
    return {key: torch.stack([frame[key] for frame in frames]) for key in frames[0]}


def assert_holds(buffers, live):
    """Every stored key is the same, but for the actions of the dead, which no env was sent."""
    for buffer in buffers:
        for key, tensor in leaves(buffer.contents()[0]).items():
            group, _, name = key.partition(".")
            alive = live[f"{group}.mask"] if name == "action" and group != "state" else ...
            assert torch.equal(tensor[alive], live[key][alive]), key
