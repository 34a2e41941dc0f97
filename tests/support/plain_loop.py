"""Compares a generated env's episodes in a run with a plain loop that takes the same actions."""

from collections import Counter
from random import Random
from statistics import fmean

import numpy as np
import pytest

from experiments import box, discrete, plan_of
from random_envs import InTurns, Parallel
from shapewright.acting.evaluation import evaluate
from shapewright.acting.opponents.assignments import Opponents
from shapewright.learning.learners import load_learners
from shapewright.learning.trainer import Trainer
from shapewright.tracking import Sink
from team_envs import Skirmish

_ENVS, _STEPS = 2, 12


def config_of(kind, rules):
    counts = Counter(agent.partition("_")[0] for agent in kind(rules).possible_agents)
    env = {"library": "pettingzoo", "target": f"random_envs.{kind.__name__}"}
    env |= {"args": {"rules": rules}, "turn_based": kind is InTurns}
    frames = _ENVS * _STEPS
    return {
        "agents": dict(counts),
        "env": env | {"groups": {group: f"{group}_*" for group in counts}},
        "specs": {group: {"observation": box(3), "action": discrete(3)} for group in counts},
        "collector": {"num_envs": _ENVS, "frames_per_batch": frames, "total_frames": frames},
        "algorithm": {"epochs": 1},
        "model": {"hidden": []},
        "eval": {"episodes": 0},
    }


def stored_episodes(steps, agents):
    """In the form that `by_hand` gives, from one env's rows of the buffer."""
    seats = {agent: (agent.partition("_")[0], int(agent[-1])) for agent in agents}

    def of(name, *before):
        return {a: steps[(*before, g, name)][:, i].tolist() for a, (g, i) in seats.items()}

    rewards, alive, seen = of("reward", "next"), of("mask"), of("observation")
    acting = of("acting" if "acting" in steps[seats[agents[0]][0]] else "mask")
    stops = (steps["next", "done"][:, 0].nonzero()[:, 0] + 1).tolist()
    episodes = [
        (
            {a: sum(reward for (reward,) in rewards[a][start:stop]) for a in agents},
            {a: sum(alive[a][start:stop]) for a in agents},
            [{a: seen[a][t] for a in agents if acting[a][t]} for t in range(start, stop)],
        )
        for start, stop in zip([0, *stops], stops, strict=False)
    ]
    actions = of("action")
    return episodes, ({a: actions[a][t] for a in agents} for t in range(_STEPS))


def assert_agrees(rules):
    kind, warnings = (Parallel, InTurns)[rules % 2], []
    with Trainer(plan_of(config_of(kind, rules)), Sink(), warn=warnings.append) as run:
        (metrics,) = run.train()
        held = run.source.buffers[0].contents()
    assert [each for each in warnings if each.key != "collector.frames_per_batch"] == []
    agents, played = kind(rules).possible_agents, []
    for seed, steps in zip(np.random.SeedSequence(0).generate_state(_ENVS), held, strict=True):
        stored, actions = stored_episodes(steps, agents)
        by_hand = list(kind(rules).by_hand(int(seed), actions))
        assert stored == [
            ({a: returns[a] for a in agents}, {a: lengths[a] for a in agents}, views)
            for returns, lengths, views in by_hand
        ]
        played += by_hand
    assert metrics["collect/episodes"] == len(played) > 0
    for group in run.learners:
        took_part = [
            (returns[a], lengths[a])
            for returns, lengths, _ in played
            for a in agents
            if a.startswith(group) and (lengths[a] or returns[a])
        ]
        found = [metrics.get(f"{group}/{name}") for name in ("return", "episode_length")]
        means = [fmean(each) for each in zip(*took_part, strict=True)]
        assert found == pytest.approx(means or [None, None])


def assert_teams_agree(rules):
    """The first side learns, and the others play at random, in one group or in a group each."""
    rng, episodes = Random(rules), 16
    sizes = [rng.choice([1, 2, 3]) for _ in range(rng.choice([2, 3, 4]))]
    sides = {f"s{n}": [f"s{n}_{i}" for i in range(size)] for n, size in enumerate(sizes)}
    args = {"sides": sides, "dying": rng.choice([0, 0.2, 0.5])}
    groups = {side: f"{side}_*" for side in sides} if rules % 2 else {"s0": "*"}
    counts = dict(zip(sides, sizes, strict=True)) if rules % 2 else {"s0": sum(sizes)}
    env = {"library": "pettingzoo", "target": "team_envs.Skirmish", "args": args, "groups": groups}
    env |= {
        "sides": sides,
        "metrics": {"fallen": "last", "number": {"reduce": "max", "of": "agent"}},
    }
    env |= {"outcome": "result"} if rules % 4 > 1 else {}
    config = {
        "agents": counts,
        "env": env,
        "specs": {group: {"observation": box(1), "action": discrete(2)} for group in counts},
        "policies": {a: {"type": "random"} for side in [*sides][1:] for a in sides[side]},
        "collector": {"num_envs": episodes},
        "eval": {"seed": rules},
    }
    plan = plan_of(config)
    learners, assignment = load_learners(plan, None), Opponents(plan, {}).evaluation_assignment()
    found = evaluate(learners.policy, assignment, learners.trace, sample=False).metrics

    seeds = np.random.SeedSequence(2**63 + rules).generate_state(episodes).tolist()
    totals, last, returns = zip(*map(Skirmish(**args).by_hand, seeds), strict=True)
    leads = [each["s0"] - max(v for side, v in each.items() if side != "s0") for each in totals]
    results = np.sign([each["s0"]["result"] for each in last] if "outcome" in env else leads)
    if "outcome" in env and len(sides) == 2:  # nobody draws against a winner
        results = np.where([each["s1"]["result"] > 0 for each in last], -1, results)
    expected = {
        "return": fmean(each[agent] for each in returns for agent in sides["s0"]),
        "fallen": fmean(each["s0"]["fallen"] for each in last),
        "number": (sizes[0] - 1) / 2,
        "win_rate": fmean(results == 1),
        "draw_rate": fmean(results == 0),
        "loss_rate": fmean(results == -1),
    }
    if max(sizes) > 1 or rules % 2:  # a group of lone rivals has no team
        expected["team_return"] = fmean(each["s0"] for each in totals)
    assert {name: found[f"eval/s0/{name}"] for name in expected} == pytest.approx(expected)
