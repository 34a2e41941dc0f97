"""JaxMARL's envs, beside a plain JaxMARL loop."""

import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

import shapewright
from experiments import ROOT, checked, in_a_new_process, only, plan_of, written
from shapewright.backend.trace import Trace
from shapewright.component import EnvSource
from shapewright.envs.encoding import random_actions
from shapewright.envs.placement import env_maker, local_vector_env
from shapewright.tracking import Sink
from shapewright_plugins.envs.jaxmarl.making import simulator

pytestmark = pytest.mark.slow
SIZES = "collector={num_envs:2,frames_per_batch:16,total_frames:16}", "buffer.batch_size=8"


def envs_of(plan):
    return closing(local_vector_env(plan, Trace(plan, Sink())))


def race(**args):
    specs = {
        "observation": {"kind": "continuous", "shape": [1]},
        "action": {"kind": "categorical", "n": 2},
    }
    env = {"library": "jaxmarl", "target": "battle_envs.race", "args": args}
    return {"agents": {"team": 2}, "env": env, "specs": {"team": specs}}


@pytest.mark.parametrize(
    ("words", "steps", "events"),
    [
        ("env=smax env.args.map_name=3m +env.args.max_steps=14", 80, {"death", "cut", "end"}),
        ("env=overcooked +env.args.max_steps=20", 45, {"cut"}),
        ("env=hanabi", 40, {"end"}),
    ],
)
def test_a_plain_loop_given_our_actions_has_the_same_steps(words, steps, events):
    plan, rng, seen = plan_of(None, *words.split(), *SIZES), np.random.default_rng(0), set()
    (group,), specs = plan.groups, plan.specs("env")
    with envs_of(plan) as envs:
        env, keys = envs.simulators[0]._program.env, np.random.default_rng(7)
        states, is_over = [None, None], np.ones(2, bool)

        def new_keys():
            return keys.integers(2**32, size=(2, 2), dtype=np.uint32)

        def compare(index, obs):
            for place in np.flatnonzero(values[f"{group}.mask"][index]):
                ours = values[f"{group}.observation"][index, place]
                np.testing.assert_allclose(ours, obs[env.agents[place]], atol=1e-4)
            if "state" in values:
                np.testing.assert_allclose(values["state"][index], obs["world_state"], atol=1e-4)

        reset, step = map(sys.modules["jax"].jit, (env.reset, env.step_env))
        for t in range(steps):
            if is_over.any():
                values = envs.reset(is_over, None if t else [7, 8])
                for index, key in zip(np.flatnonzero(is_over), new_keys()[is_over], strict=True):
                    obs, states[index] = reset(key)
                    compare(index, obs)
            actions = random_actions(specs, values, rng)
            values = envs.step(actions)
            for index, key in enumerate(new_keys()):
                sent = dict(zip(env.agents, actions[group][index].astype("i4"), strict=True))
                obs, states[index], rewards, dones, _ = step(key, states[index], sent)
                compare(index, obs)
                expected = [(rewards[a], dones[a] | dones["__all__"]) for a in env.agents]
                ours = np.hstack([values[f"{group}.{k}"][index] for k in ("reward", "done")])
                np.testing.assert_allclose(ours, np.array(expected, float), atol=1e-5)
                assert values["done"][index, 0] == dones["__all__"]
            is_over = values["done"][:, 0]
            flags = {"cut": values["truncated"], "end": values["terminated"]}
            flags["death"] = values[f"{group}.terminated"][~is_over]
            seen |= {name for name, flag in flags.items() if flag.any()}
    assert seen == events


@pytest.mark.parametrize(
    ("config", "words", "terminated"),
    [
        (race(), [], [[True, False], [True, True]]),
        (race(has_counter=False), [], [[False, False], [False, False]]),
        (race(), ["+env.time_limit=null"], [[True, True], [True, True]]),
    ],
    ids=["with a counter", "without", "no limit"],
)
def test_only_an_agent_that_the_limit_alone_has_stopped_is_truncated(config, words, terminated):
    with envs_of(plan_of(config, *SIZES, *words)) as envs:
        envs.reset(np.ones(2, bool), [0, 1])
        for actions in ([[0, 0], [0, 0]], *[[[1, 0], [1, 1]]] * 3):
            values = envs.step({"team": np.array(actions)})
    assert values["team.terminated"][..., 0].tolist() == terminated
    assert (values["team.truncated"] != values["team.terminated"]).all()
    assert values["team.observation"][..., 0].tolist() == [[3, 0], [3, 3]]


def test_the_presets_know_the_shapes_of_every_map_and_layout():
    env_maker(plan_of(None, "env=overcooked"))()
    from jaxmarl import environments, make

    maps = environments.smax.smax_env.MAP_NAME_TO_SCENARIO
    for name, scenario in maps.items():
        env = environments.SMAX(scenario=scenario)
        specs = plan_of(None, "env=smax", f"env.args.map_name={name}").specs("env")
        assert specs["allies.observation"].shape[1:] == (env.num_allies, env.obs_size)
        assert specs["allies.action"].classes == (env.num_ally_actions,)
        assert specs["state"].shape[1:] == (env.state_size,)
    for name, layout in environments.overcooked_layouts.items():
        specs = plan_of(None, "env=overcooked", f"env.args.layout={name}").specs("env")
        assert specs["cooks.observation"].feature_shape == (layout["height"], layout["width"], 26)
    for players in range(2, 6):
        env = make("hanabi", num_agents=players)
        specs = plan_of(None, "env=hanabi", f"agents.players={players}").specs("env")
        assert specs["players.observation"].width == env.obs_size
        assert specs["players.action"].classes == (env.num_moves,)


def test_a_battle_is_won_only_if_the_enemy_is_dead_and_an_ally_lives():
    program = env_maker(plan_of(None, "env=smax", "env.args.map_name=3m", *SIZES))()._program
    from shapewright_plugins.envs.jaxmarl.games import battle_infos

    env, state = program.env, program.shapes[0].state
    outcomes = [
        battle_infos(env, state.replace(unit_alive=np.array(alive, bool)))
        for alive in ([0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0], [1, 0, 0, 0, 0, 1], [0] * 6)
    ]
    assert [outcome["battle_outcome"]["ally_0"] for outcome in outcomes] == [1, -1, 0, 0]
    assert [outcome["battle_won"]["ally_0"] for outcome in outcomes] == [True, False, False, False]


@pytest.mark.parametrize(
    "words",
    [
        "env=smax env.args.map_name=3m +env.args.max_steps=14",
        "env=overcooked +env.args.max_steps=20",
    ],
)
def test_battles_and_kitchens_are_drawn(words):
    with envs_of(plan_of(None, *words.split(), *SIZES)) as envs:
        envs.reset(np.ones(2, bool), [0, 1])
        assert len(np.unique(envs.render().reshape(-1, 3), axis=0)) > 2


def test_check_refuses_an_unknown_map_and_lists_the_known():
    error = only(checked(None, "env=smax", "env.args.map_name=3n"))
    assert (error.code, error.key, "`2s3z`" in error.help) == ("S205", "env.args.map_name", True)


def test_check_imports_no_jax():
    code = "import shapewright, sys; print(shapewright.check('env=smax').ok, 'jax' in sys.modules)"
    assert in_a_new_process("-c", code).stdout.split() == ["True", "False"]


@pytest.mark.trains
def test_probe_writes_a_file_that_trains_with_jax_on_the_cpu_and_cached():
    probed = in_a_new_process(ROOT / "run.py", "probe", "battle_envs.race")
    assert yaml.safe_load(probed.stdout)["env"]["library"] == "jaxmarl"
    words = "collector={frames_per_batch:256,total_frames:1024}", "algorithm.lr=0.02", "logger=none"
    result = shapewright.run(written(probed.stdout), *words, "env.metrics={at:last}")
    assert (result.score, result.metrics[-1]["eval/agents/at"]) == (3, 3)
    cache = Path(sys.modules["jax"].config.jax_compilation_cache_dir)
    assert (cache.parent, cache.stat().st_mode & 0o077) == (
        Path(os.environ["SHAPEWRIGHT_CACHE"]),
        0,
    )
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert sys.modules["jax"].config.jax_platforms == "cpu"


def test_a_wrapper_that_changes_only_step_is_refused():
    words = "env.wrappers=[{target:jaxmarl.wrappers.baselines.LogWrapper}]"
    with pytest.raises(shapewright.Fault, match="`LogWrapper` overrides `step`"):
        env_maker(plan_of(race(), words))()


def test_the_coin_game_has_float_observations_and_a_time_limit():
    source = EnvSource(
        id="coin_game", target=None, args={"num_inner_steps": 2, "num_outer_steps": 1}
    )
    env = simulator(source)
    env.reset(0)
    first, last = (env.step(dict.fromkeys(env.agents, np.zeros(1, "i4"))) for _ in range(2))
    agent = env.agents[0]
    assert last.obs[agent]["observation"].dtype == np.float32
    assert (first.truncated[agent], last.truncated[agent], last.terminated[agent]) == (0, 1, 0)
