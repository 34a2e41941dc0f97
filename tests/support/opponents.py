"""Gives a generated config fixed players and self-play, and has it borrow from its own run."""

from copy import deepcopy
from random import Random

import numpy as np
import torch

from acting import rollout_of
from experiments import checked, run_and_compare, written
from players import script
from shapewright import Fault
from shapewright.acting.opponents.assignments import Opponents
from shapewright.backend.tensors import leaves
from shapewright.checker.metrics import metric_names
from shapewright.config import Loader
from shapewright.learning.learners import load_learners
from shapewright.runs.source_runs import load_source_runs, named_runs
from toy_envs import own_part


def with_opponents(seed, case, earlier, folder):
    """Runs a variation of the config whose run `earlier` is stored in `folder`."""
    rng, config = Random(f"opponents {seed}"), deepcopy(case.config)
    seats = {g: [f"{g}_{i}" for i in range(n)] for g, n in config["agents"].items()}

    def policy(group, name):
        kind, action = (
            rng.choice(["random", "scripted", "frozen"]),
            config["specs"][group]["action"],
        )
        if name != group:
            action = own_part(action, seats[group].index(name))
        elif kind == "scripted" and len(set(action.get("agent_sizes", ()))) > 1:
            kind = "random"  # a script is not told whose seat it has, and so which size is due
        case.parts.append(kind)
        if kind == "scripted":
            return script("legal", spec=action)
        return {"type": kind} | (
            {
                "run": [folder, f"{folder}/."] if seed % 2 else folder,
                "sample": rng.choice(["auto", True, False]),
                "allow_other_wrappers": rng.random() < 0.5,
            }
            if kind == "frozen"
            else {}
        )

    def some(chance):
        named = {g: [g] if rng.random() < chance else [] for g in seats}
        for group, agents in seats.items():
            named[group] += [agent for agent in agents if rng.random() < chance]
        return {name: policy(group, name) for group, names in named.items() for name in names}

    fixed = config["policies"] = some(0.25)
    free = {g: [a for a in own if not {g, a} & fixed.keys()] for g, own in seats.items()}
    learning = {g: earlier.policy.plan.learning[g] for g in seats if free[g]}
    reads_all = any(
        each.policy_network.scope == "team"
        or "Mixed" in each.recipe["_target_"]
        or "Facmac" in each.recipe["_target_"]
        or each.recipe.get("is_mixed")
        for each in learning.values()
    )
    if not any(each.policy_network.memory for each in learning.values()):
        config["buffer"].pop("burn_in", None)
    has_sides = len(learning) > 1 or (sum(map(len, free.values())) > 1 and not reads_all)
    if has_sides and rng.random() < 0.6:
        config["self_play"] = {
            "pool": rng.randint(1, 2),
            "every": 1,
            "latest": rng.choice([0, 0.5]),
        }
        config["env"] |= {"outcome": None, "sides": rng.choice(["auto", None])}
        config["transforms"] = [t for t in config["transforms"] if t["type"] != "team_reward"]
        case.parts.append("self_play")
    if learning and rng.random() < 0.4:
        config["init"] = {"run": folder}
        case.parts.append("init")
    if rng.random() < 0.5:
        config["eval"]["policies"] = some(0.4)

    report = checked(config)
    alarms = [each for each in report.diagnostics if not _is_due(each, learning)]
    assert not alarms, f"a false alarm:\n{Fault(*alarms)}"
    plan = report.plan
    assert list(plan.learning) == list(learning)
    assert {group for each in plan.buffers for group in each.groups} == set(learning)
    runs = named_runs(plan.all_fixed_policies, plan.init)
    borrowed = load_source_runs(Loader(written(config)).compose([]), runs, "cpu", print)
    run, metrics = run_and_compare(plan, may_idle=bool(plan.self_play), source_runs=borrowed)
    unlisted = {group for group, own in learning.items() if own.learner}
    assert {name.partition("/")[0] for name in metrics[-1].keys() - metric_names(plan)} <= unlisted
    for buffer, planned in zip(run.source.buffers, plan.buffers, strict=True):
        held = leaves(buffer.contents())
        for group in planned.groups:
            is_fixed = torch.tensor([agent not in free[group] for agent in seats[group]])
            assert not held[f"{group}.mask"][..., is_fixed].any(), "a fixed player's row counts"
    assert_frozen_acts_as_it_did(case, earlier, folder)


def _is_due(diagnostic, learning):
    """With a group fixed, a critic for all groups may be idle."""
    is_idle = "has no critic" in diagnostic.message
    return is_idle or (not learning and "nobody learns" in diagnostic.message)


def assert_frozen_acts_as_it_did(case, earlier, folder):
    """In a config with no transforms but its step limits, they take the run's own actions."""
    config = deepcopy(case.config)
    config["transforms"] = [each for each in config["transforms"] if each["type"] == "step_limit"]
    config["buffer"]["transforms"] = []
    config["policies"] = {
        group: {"type": "frozen", "run": folder, "sample": False} for group in config["agents"]
    }
    plan = checked(config).plan
    borrowed = load_source_runs(
        Loader(written(config)).compose([]), named_runs(plan.policies), "cpu", print
    )
    nobody = load_learners(plan, None).policy, Opponents(plan, borrowed).assignment()
    for was, now in zip(_actions(earlier.policy), _actions(*nobody), strict=True):
        np.testing.assert_allclose(now, was, 1e-5, 1e-6)


def _actions(policy, assignment=None):
    found = []
    with rollout_of(policy, 0, assignment, sample=False) as rollout:
        for _ in range(2):
            for _ in rollout.play_episodes(20):
                step = rollout.last_env_step()
                for group in policy.plan.groups:
                    acted = step.get(f"{group}.acting", step[f"{group}.mask"])
                    found.append(step[f"{group}.action"][acted].astype(float))
    return found
