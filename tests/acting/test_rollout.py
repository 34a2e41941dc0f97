import numpy as np
import pettingzoo
import pytest
import torch
from torchrl.envs import check_env_specs

import shapewright
from acting import TorchRlEnv
from experiments import box, clock, discrete, echo, first_batch, lines, only, training, written
from shapewright import Fault

pytestmark = pytest.mark.trains


def test_the_rollout_gives_what_plain_pettingzoo_envs_do():
    overrides = [
        "agents.knights=1",
        "env.args.max_cycles=170",
        "env.args.spawn_delay=3",
        "transforms=[]",
    ]
    with training(
        None, *overrides, "collector.num_envs=3", "collector.frames_per_batch=1200"
    ) as run:
        batch = run.source.collector.collect()
    seeds = np.random.SeedSequence(0).generate_state(3).tolist()
    seats = {"archer_0": ("archers", 0), "archer_1": ("archers", 1), "knight_0": ("knights", 0)}
    deaths = episodes = 0
    for seed, steps in zip(seeds, batch, strict=True):
        env = pettingzoo.make(
            "parallel", "butterfly/knights_archers_zombies-v11", num_archers=2, num_knights=1,
            obs_method="vector-masked", max_cycles=170, spawn_delay=3,
        )  # fmt: skip
        seen, _ = env.reset(seed=seed)
        for step in steps:
            acting = list(env.agents)
            assert np.array_equal(step["state"], env.state())
            assert [a for a, (g, i) in seats.items() if step[g, "mask"][i]] == acting
            own = {
                a: (step[g][i], step["next", g][i]) for a, (g, i) in seats.items() if a in acting
            }
            assert all(np.array_equal(own[a][0]["observation"], seen[a]) for a in acting)
            seen, rewards, ends, cuts, _ = env.step({a: int(own[a][0]["action"]) for a in acting})
            for agent, (_, after) in own.items():
                assert np.array_equal(after["observation"], seen[agent])
                flags = (after[name].item() for name in ("reward", "terminated", "truncated"))
                assert tuple(flags) == (rewards[agent], ends[agent], cuts[agent])
            assert step["next", "done"].item() == (not env.agents)
            deaths += 0 < len(env.agents) < len(acting)
            if not env.agents:
                episodes += 1
                seen, _ = env.reset()
    assert deaths
    assert episodes >= 6


@pytest.mark.parametrize(("archers", "knights"), [(1, 0), (0, 1), (1, 1), (3, 2)])
def test_every_mix_of_kaz_meets_torchrls_own_check(archers, knights):
    mix = [f"agents.archers={archers}", f"agents.knights={knights}", "collector.num_envs=1"]
    with training(None, *mix) as run:
        check_env_specs(TorchRlEnv(run.source.collector.env, run.learners.plan))
        assert set(run.learners) == {
            n for n, c in [("archers", archers), ("knights", knights)] if c
        }


def test_an_agent_that_dies_is_masked_while_the_other_plays_on():
    (steps,) = first_batch(clock(envs=1, steps=6, dies={"1": 2}))
    after = steps["next", "team"]
    assert steps["team", "mask"].T.tolist() == [[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 1]]
    assert steps["next", "done"].flatten().tolist() == [0, 0, 0, 0, 1, 0]
    assert after["terminated"][..., 0].T.tolist() == [[0, 0, 0, 0, 1, 0], [0, 1, 1, 1, 1, 0]]
    assert after["reward"][:, 1, 0].tolist() == [1, 1, 0, 0, 0, 1]
    assert after["observation"][:, 1, 1].tolist() == [1, 2, 0, 0, 0, 1]


def test_an_agent_may_come_back_after_it_has_died():
    config = clock(envs=1, flag="terminated")
    config["env"]["target"] = "toy_envs.Revenant"
    (steps,) = first_batch(config)
    assert steps["team", "mask"][:, 1].tolist() == [1, 0, 1, 1, 1]
    assert steps["next", "team", "reward"][:, 1, 0].tolist() == [1, 0, 1, 1, 1]


def test_a_truncated_step_keeps_its_true_last_observation():
    with training(clock(steps=4, length=3, ending="truncated")) as run:
        list(run.train())
        held = run.source.buffers[0].contents()[0]
    assert held["team", "observation"][:, 0, :2].tolist() == [[1, 0], [1, 1], [1, 2], [2, 0]]
    assert held["next", "team", "observation"][:, 0, :2].tolist() == [
        [1, 1],
        [1, 2],
        [1, 3],
        [2, 1],
    ]
    for flags in (held["next"], held["next", "team"][:, 0]):
        assert flags["truncated"].flatten().tolist() == [0, 0, 1, 0]
        assert not flags["terminated"].any()


def test_a_first_reward_of_integer_zero_does_not_round_the_next():
    with training(clock(steps=2, rewards=[0, 0.7])) as run:
        list(run.train())
        rewards = run.source.buffers[0].contents()["next", "team", "reward"]
    assert torch.equal(rewards[0, :, 0, 0], torch.tensor([0, 0.7]))


def test_the_return_is_the_mean_over_agents_and_finished_episodes():
    with training(clock(steps=3, dies={"1": 2}), "collector.total_frames=24") as run:
        returns = [metrics.get("team/return") for metrics in run.train()]
    assert returns == [None, 3.5, None, 3.5]


def liar(lie, at=0):
    config = clock(lie=lie, at=at)
    config["env"]["target"] = "toy_envs.Liar"
    return written(config)


@pytest.mark.parametrize(("at", "when"), [(0, "at a reset"), (2, "at step 2 of env 0")])
@pytest.mark.parametrize(
    ("lie", "found", "observed"),
    [
        ("wider", "[4] float32", [2, 2, 4]),
        ("scalar", "[] float32", [2, 2]),
        ("row", "[1, 3] float32", [2, 2, 1, 3]),
        ("float64", "[3] float64", [2, 2, 3]),
        ("mapping", "a mapping of ['inner']", None),
        ("ragged", "a list that is no array of numbers", None),
        ("none", "none", None),
    ],
)
def test_a_value_that_is_not_as_declared_stops_the_run_and_is_traced(
    lie, found, observed, at, when
):
    with pytest.raises(Fault) as stop:
        shapewright.run(liar(lie, at), "hydra.run.dir=out")
    diagnostic = only(stop.value)
    assert (diagnostic.code, diagnostic.key, diagnostic.file) == (
        "S502",
        "specs.team.observation",
        "exp.yaml",
    )
    assert f"returned {found} for `agent_1` {when}" in diagnostic.message
    (row,) = [row for row in lines("out/trace.jsonl") if not row["ok"]]
    assert (row["stage"], row["predicted"], row["observed"]) == ("env", [2, 2, 3], observed)


@pytest.mark.parametrize(
    ("lie", "message"),
    [
        ("nan", "`team.observation` holds the value nan for `agent_1` at step 2 of env 0"),
        ("inf_reward", "`team.reward` holds the value inf for `agent_0` at step 1 of env 0"),
        ("two_rewards", "`agent_0` was given [2] float64 for `reward`"),
    ],
)
def test_a_meaningless_number_stops_the_run(lie, message):
    with pytest.raises(Fault) as stop:
        shapewright.run(liar(lie, 2))
    assert message in only(stop.value).message


def test_an_exception_in_the_users_env_stays_as_it_is():
    with pytest.raises(ZeroDivisionError, match="the env's own bug"):
        shapewright.run(liar("raises"))


@pytest.mark.parametrize(
    ("override", "code", "message"),
    [
        ("env.args.agents=3", "S502", "declared with agent=2, but the env has 3"),
        ("env.groups={team:agent_0}", "S502", "`agent_1` belongs to no group"),
        ("specs.team.action.n=4", "S502", "the space of `agent_0` is {kind: categorical, n: 5}"),
        ("specs.team.observation.high=1", "S502", "returned the value 2.0 for `agent_1`"),
        ("specs.state={kind:binary,shape:[2]}", "S502", "`state` is declared as"),
        ("env.target=toy_envs.Clok", "S501", "did you mean `Clock`?"),
        ("env.target=nowhere.Env", "S501", "No module named 'nowhere'"),
        ("env.target=toy_envs.Signal", "S501", "unexpected keyword argument 'agents'"),
        ("env={target:toy_envs.Corridor,args:null}", "S501", "does not follow PettingZoo's"),
        ("env.id=butterfly/nothing-v1", "S501", "the library has no env"),
    ],
)
@pytest.mark.filterwarnings("ignore:warning")
def test_an_env_that_differs_from_its_declaration_is_caught_at_the_start(override, code, message):
    with pytest.raises(Fault) as stop:
        shapewright.run(written(clock()), override)
    assert only(stop.value).code == code
    assert message in str(stop.value)


@pytest.mark.parametrize(
    ("declared", "live"),
    [
        ({"kind": "one_hot", "shape": [3]}, discrete(3, start=-1)),
        ({"kind": "multi_one_hot", "nvec": [2, 3]}, {"kind": "multi_categorical", "nvec": [2, 3]}),
        (box(2, low=0, high=0.1), box(2, low=-1, high=0.1, dtype="float64")),
    ],
)
def test_an_action_is_encoded_into_the_envs_own_space(declared, live):
    config = echo({"observation": box(1), "action": live}, steps=20)
    config["specs"]["team"]["action"] = declared
    actions = first_batch(config)["team", "action"]
    assert len(actions.flatten(0, 2).unique(dim=0)) > 2


def test_action_bounds_wider_than_the_space_are_refused():
    config = echo({"observation": box(1), "action": box(2, low=0, high=1)})
    config["specs"]["team"]["action"] = box(2)
    with pytest.raises(Fault, match="low: 0, high: 1"):
        first_batch(config)


def test_an_action_beyond_its_classes_never_reaches_the_env():
    with training(clock()) as run, pytest.raises(Fault, match="is sent the value 5 as `team"):
        run.source.collector.env.step({"team": np.array([[0, 0], [5, 0]])})


def test_a_streamlined_mpe_env_gives_what_the_plain_one_does():
    batch = first_batch(None, "env=simple_spread", "collector={num_envs:1,frames_per_batch:60}")
    env = pettingzoo.make("parallel", "mpe/simple_spread-v4")
    env.reset(seed=int(np.random.SeedSequence(0).generate_state(1)[0]))
    for step in batch[0]:
        moves = dict(zip(env.agents, step["agents", "action"].tolist(), strict=True))
        seen, rewards, *_ = env.step(moves)
        assert np.array_equal(step["next", "agents", "observation"], list(seen.values()))
        assert np.allclose(step["next", "agents", "reward"][:, 0], list(rewards.values()))
        assert step["next", "truncated"].item() == (not env.agents)
        if not env.agents:
            env.reset()
