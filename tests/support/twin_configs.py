"""Random arguments for each env that has a twin, and the two played side by side."""

from contextlib import closing
from itertools import islice
from random import Random

import numpy as np

from experiments import plan_of
from shapewright.backend.trace import Trace
from shapewright.building import build
from shapewright.envs.arrays import ArrayVectorEnv
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.placement import env_setup
from shapewright.envs.twins import random_play
from shapewright.envs.vector_env import LocalVectorEnv
from shapewright.tracking import Sink


def _args(**values):
    return [f"++env.args.{name}={value}" for name, value in values.items()]


def _continuous(rng, **widths):
    if rng.random() < 0.5:
        return []
    words = _args(continuous_actions=True)
    for group, width in widths.items():
        action = f"specs.{group}.action"
        box = f"{{kind:continuous,shape:[{width}],low:0,high:1}}"
        words += [f"~{action}.n", f"++{action}={box}"]
    return words


def _flags(rng, *names):
    return {name: rng.random() < 0.5 for name in names}


def kaz(rng):
    archers, knights = rng.choice([(1, 0), (0, 1), (2, 0), (0, 3), (2, 2), (1, 2), (3, 1), (1, 11)])
    return [
        *("env=kaz", f"agents.archers={archers}", f"agents.knights={knights}"),
        *_args(
            max_zombies=rng.choice([1, 4, 10, 20]),
            max_arrows=rng.choice([0, 1, 3, 10]),
            spawn_delay=rng.choice([1, 2, 5, 20]),
            max_cycles=rng.choice([7, 130, 900, 900]),
            obs_method=rng.choice(["vector", "vector-masked"]),
            **_flags(rng, "killable_archers", "killable_knights", "line_death"),
        ),
    ]


def kaz_pixels(rng):
    words = [word for word in kaz(rng)[3:] if "obs_method" not in word]
    archers, knights = rng.choice([(1, 0), (0, 1), (1, 1)])
    return ["env=kaz_pixels", f"agents={{archers:{archers},knights:{knights}}}", *words]


def simple_spread(rng):
    return [
        *("env=simple_spread", f"agents.agents={rng.choice([1, 2, 3, 6])}"),
        *_args(
            local_ratio=rng.choice([0, 0.3, 1]),
            max_cycles=rng.choice([1, 25, 50]),
            **_flags(rng, "curriculum", "terminate_on_success"),
        ),
        *_continuous(rng, agents=5),
    ]


def simple_tag(rng):
    return [
        "env=simple_tag",
        f"agents={{adversaries:{rng.choice([1, 3, 6])},agents:{rng.choice([1, 1, 3])}}}",
        *_args(
            num_obstacles=rng.choice([0, 2, 5]),
            max_cycles=rng.choice([1, 25, 50]),
            **_flags(rng, "curriculum", "terminate_on_success"),
        ),
        *_continuous(rng, adversaries=5, agents=5),
    ]


def simple_speaker_listener(rng):
    return [
        "env=simple_speaker_listener",
        *_args(max_cycles=rng.choice([1, 25, 50])),
        *_continuous(rng, speakers=3, listeners=5),
    ]


def lbf(rng, preset="lbf"):
    side = rng.choice([5, 5, 8, 12])
    return [
        *(f"env={preset}", f"agents.agents={rng.choice([1, 2, 4, 7])}"),
        f"env.time_limit={rng.choice(['auto', 'auto', 'null'])}",
        *_args(
            field_size=f"[{side},{side}]",
            max_num_food=rng.choice([1, 2, 5]),
            sight=rng.choice([1, 2, side]),
            max_player_level=rng.choice([1, 3]),
            max_food_level=rng.choice(["null", "null", 2]),
            penalty=rng.choice([0, 0.1]),
            **_flags(rng, "force_coop", "normalize_reward"),
        ),
    ]


def lbf_2021(rng):
    return [*lbf(rng, "lbf_2021"), *_args(max_episode_steps=rng.choice([9, 50]))]


def rware(rng):
    """Random robots seldom deliver or meet in a standard warehouse, so most of these are small."""
    layout = rng.choice(["'xxx\nxgx\nxxx'", "'xxxx\nxggx\n.xx.'", "'xx.x\nxgxx\nxxgx'", "null"])
    return [
        *("env=rware", f"agents.agents={rng.choice([1, 4, 4, 7])}"),
        *_args(
            layout=layout,
            request_queue_size=rng.choice([1, 4, 7]),
            sensor_range=rng.choice([1, 2]),
            max_steps=rng.choice([40, 150]),
            max_inactivity_steps=rng.choice(["null", "null", 30]),
            **_flags(rng, "normalised_coordinates"),
        ),
    ]


_MAKERS = (
    *(kaz, kaz_pixels, simple_spread, simple_tag, simple_speaker_listener),
    *(lbf, lbf_2021, rware),
)
TWINS = {maker.__name__: maker for maker in _MAKERS}


def assert_twin_agrees(env, seed, steps):
    """Returns how often a group was paid, lost an agent in mid-episode, or was truncated."""
    overrides = TWINS[env](Random(seed))
    sizes = "collector={num_envs:2,frames_per_batch:256}", "buffer.batch_size=64"
    plan = plan_of(None, *overrides, *sizes)
    specs, events = plan.specs("env"), np.zeros(3)
    with closing(LocalVectorEnv(env_setup(plan, Trace(plan, Sink())))) as original:
        twin = build(plan.env.twin.recipe, source=plan.env.source, groups=original.members)
        envs = original, ArrayVectorEnv(EnvSetup(lambda: twin, specs))
        pairs = zip(*(random_play(env, specs, seed) for env in envs), strict=True)
        for step, (expected, found) in enumerate(islice(pairs, steps)):
            assert found.keys() == expected.keys()
            for key, array in expected.items():
                rounding = 1e-7 if key.endswith(("observation", "state")) else 0
                where = f"{key} at {step} with {overrides}"
                assert found[key].dtype == array.dtype, where
                if not np.array_equal(found[key], array):
                    assert np.abs(found[key].astype(float) - array).max() <= rounding, where
            for group in (each for each in original.members if f"{each}.reward" in found):
                alone = found[f"{group}.terminated"][..., 0] & ~found["done"]
                events += [found[f"{group}.reward"].any(), alone.any(), found["truncated"].any()]
    return events
