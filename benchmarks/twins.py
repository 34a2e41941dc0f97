"""Steps a second of each twin, beside a bare loop over the original, on one core.

Both step 16 envs with random actions and reset them. The twin's time includes its observations,
its state and its Python, and none of the checks of a run.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from _pairs import interleaved, middle, report, seconds_of

import shapewright
from shapewright.building import build
from shapewright.plan import Plan
from shapewright.runs.importing import runtime_imported

with runtime_imported():
    import gymnasium
    import pettingzoo

    from shapewright.envs.placement import live_groups

_TARGETS = {
    "env=kaz agents.archers=1": 300,
    "env=kaz agents.knights=2": 300,
    "env=simple_spread": 300,
    "env=simple_tag": 300,
    "env=simple_speaker_listener": 300,
    "env=lbf": 100,
    "env=rware": 100,
}
_STEPS = {"original": 50, "twin": 5000}


def _gymnasium_original(plan: Plan) -> Iterator[None]:
    assert plan.env is not None
    source, rng = plan.env.source, np.random.default_rng(0)
    make = partial(gymnasium.make, str(source.id), disable_env_checker=True, **source.args)
    envs: list[Any] = [make() for _ in range(plan.envs)]
    choices = [space.n for space in envs[0].action_space]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    while True:
        for step in rng.integers(choices, size=(_STEPS["original"], len(envs), len(choices))):
            for env, actions in zip(envs, step.tolist(), strict=True):
                if env.step(actions)[2]:
                    env.reset()
        yield


def _pettingzoo_original(plan: Plan) -> Iterator[None]:
    assert plan.env is not None
    source, chance = plan.env.source, np.random.default_rng(0)
    envs = [pettingzoo.make("parallel", str(source.id), **source.args) for _ in range(plan.envs)]
    spaces: list[Any] = [*map(envs[0].action_space, envs[0].possible_agents)]
    choices = [space.n for space in spaces]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    while True:
        for step in chance.integers(choices, size=(_STEPS["original"], len(envs), len(choices))):
            for env, actions in zip(envs, step.tolist(), strict=True):
                env.step(dict(zip(env.possible_agents, actions, strict=True)))
                if not env.agents:
                    env.reset()
        yield


def _twin(plan: Plan) -> Iterator[None]:
    assert plan.env is not None
    assert plan.env.twin is not None
    assert plan.env.twin.recipe is not None
    specs, chance = plan.specs("env"), np.random.default_rng(0)
    groups = {group: live.agents for group, live in live_groups(plan).items()}
    twin: Any = build(plan.env.twin.recipe, source=plan.env.source, groups=groups)
    actions = {group: specs[f"{group}.action"] for group in groups}
    steps = [
        {
            group: chance.integers(spec.classes[0], size=spec.shape)
            for group, spec in actions.items()
        }
        for _ in range(_STEPS["twin"])
    ]
    twin.reset(np.ones(plan.envs, bool), range(plan.envs))
    gone = np.zeros_like(twin.terminated)
    while True:
        for step in steps:
            twin.step(step)
            if np.count_nonzero(twin.terminated) or np.count_nonzero(twin.truncated):
                gone |= twin.terminated | twin.truncated
                twin.reset(is_over := gone.all(1), None)
                gone[is_over] = False
        yield


def _compare(setting: str) -> bool:
    plan = shapewright.check(setting.split()).plan
    assert plan is not None
    is_gymnasium = plan.config["env"]["library"] == "gymnasium"
    original = (_gymnasium_original if is_gymnasium else _pettingzoo_original)(plan)
    measures = {"twin": seconds_of(_twin(plan)), "original": seconds_of(original)}
    rounds = [
        {name: plan.envs * _STEPS[name] / spent for name, spent in each.items()}
        for each in interleaved(measures)
    ]
    print(setting, *(f"  {name}: {middle(rounds, name):,.0f}" for name in measures), sep="\n")
    return report("twin / original", rounds, "twin", "original", least=_TARGETS.get(setting, 100))


if __name__ == "__main__":
    results = [_compare(each) for each in sys.argv[1:] or _TARGETS]
    sys.exit(not all(results))
