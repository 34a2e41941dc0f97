"""Gymnasium envs whose spaces are Tuples, with one entry for each agent."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import shapewright
import toy_envs
from experiments import box, checked, discrete, experiment, first_batch, only, training, written
from shapewright import Fault

pytestmark = pytest.mark.trains


class Trio(gymnasium.Env):
    """Agent `i` sees `[step, i]` and is paid `i` times its action. It ends at step 4."""

    observation_space = spaces.Tuple([spaces.Box(0, 9, (2,))] * 3)
    action_space = spaces.Tuple([spaces.Discrete(3, start=1)] * 3)

    def __init__(self, ends=None, rewards=None, masks=False, form="list"):
        self.ends, self.rewards, self.masks = ends, rewards, masks
        self.form = {"list": list, "array": np.array}[form]
        self.max_steps = 4

    def shown(self):
        seen = tuple(np.array([self.t, i], np.float32) for i in range(3))
        info = {"load": self.form([10, 20, 30]), "rounds": self.t}
        return seen, info | ({"action_mask": np.eye(3, dtype=np.int8)} if self.masks else {})

    def reset(self, seed=None, options=None):
        self.t = 0
        return self.shown()

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.t += 1
        seen, info = self.shown()
        ends = self.form([self.t >= at for at in self.ends]) if self.ends else self.t == 4
        paid = self.form([i * action for i, action in enumerate(actions)])
        return seen, paid if self.rewards is None else self.rewards, ends, False, info


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setattr(toy_envs, "Trio", Trio, raising=False)


def trio(agents=3, **args):
    specs = {"observation": box(2), "action": discrete(3, start=1)}
    specs |= {"action_mask": {"kind": "binary", "shape": [3]}} if args.get("masks") else {}
    config = experiment("Trio", specs, agents=agents, args=args, envs=1, steps=4)
    config["env"]["library"] = "gymnasium"
    return config


@pytest.mark.parametrize("form", ["list", "array"])
def test_each_entry_is_an_agent_with_its_own_reward_mask_and_info(form):
    with training(trio(masks=True, form=form), "env.metrics={load:last,rounds:max}") as run:
        (metrics,) = run.train()
    team = run.source.batch[0]
    assert team["team", "observation"][2].tolist() == [[2, 0], [2, 1], [2, 2]]
    assert team["team", "action"].tolist() == [[1, 2, 3]] * 4
    assert team["next", "team", "reward"][..., 0].tolist() == [[0, 2, 6]] * 4
    assert team["next", "team", "truncated"][..., 0].tolist() == [[False] * 3] * 3 + [[True] * 3]
    assert (metrics["team/load"], metrics["team/rounds"]) == (20, 4)


@pytest.mark.parametrize("form", ["list", "array"])
def test_with_a_flag_for_each_the_episode_goes_on_until_all_are_done(form):
    batch = first_batch(trio(ends=[1, 3, 2], form=form))[0]
    assert batch["team", "mask"].long().tolist() == [[1, 1, 1], [0, 1, 1], [0, 1, 0], [1, 1, 1]]
    assert batch["next", "done"].flatten().tolist() == [False, False, True, False]


def test_a_termination_at_the_time_limit_is_a_truncation_and_an_earlier_one_is_not():
    after = first_batch(trio(ends=[4, 2, 4]), "env.time_limit=4")["next"][0]
    assert after["team", "truncated"][3, :, 0].tolist() == [True, False, True]
    assert after["team", "terminated"][3, :, 0].tolist() == [False, True, False]
    assert after["team", "observation"][3, 0].tolist() == [4, 0]
    assert (after["truncated"][3].item(), after["terminated"][3].item()) == (True, False)


@pytest.mark.parametrize(("limit", "truncated"), [("auto", True), (9, True), ("null", False)])
def test_the_envs_own_time_limit_applies_unless_it_is_turned_off(limit, truncated):
    after = first_batch(trio(), f"env.time_limit={limit}")["next"][0, 3]
    assert (after["truncated"].item(), after["terminated"].item()) == (truncated, not truncated)


def test_foraging_is_truncated_at_its_limit_with_no_option():
    config = experiment("", {"observation": box(12), "action": discrete(6)}, envs=1, steps=50)
    config["env"] = {"library": "gymnasium", "id": "lbforaging:Foraging-8x8-2p-2f-v3"}
    after = first_batch(config)["next"][0]
    assert after["truncated"].flatten().tolist() == [False] * 49 + [True]
    assert not after["terminated"].any()


def test_every_agent_gets_a_single_team_reward():
    rewards = first_batch(trio(rewards=1.5))["next", "team", "reward"]
    assert rewards[0, ..., 0].tolist() == [[1.5] * 3] * 4


def test_a_time_limit_that_the_env_never_reaches_is_warned_of():
    brief = ["collector={num_envs:1,frames_per_batch:4,total_frames:4}", "logger=none"]
    words = [written(trio()), *brief, "eval.episodes=0"]
    with warnings.catch_warnings(action="error"):
        shapewright.run(*words, "env.time_limit=4")
    with pytest.warns(UserWarning, match="end after 4 steps, before the 5 of `env.time_limit`"):
        shapewright.run(*words, "env.time_limit=5")


def test_a_single_agents_time_limit_is_a_truncation_too():
    config = ["env=cartpole", "collector={num_envs:1,frames_per_batch:64}"]
    ends = first_batch(None, *config)["next", "terminated"].flatten()
    first = int(ends.long().argmax())
    config[1] = f"collector={{num_envs:1,frames_per_batch:{first + 1}}}"
    after = first_batch(None, *config, f"env.time_limit={first + 1}")["next"][0, -1]
    assert (after["truncated"].item(), after["terminated"].item()) == (True, False)


@pytest.mark.parametrize(
    ("config", "override", "text"),
    [
        (trio(), "env.time_limit=3", "beyond the 3 steps of `env.time_limit`"),
        (trio(rewards="high"), "seed=0", "no array of numbers for `reward`"),
        (trio(rewards=[1, 2]), "seed=0", "returned 2 rewards"),
        (trio(ends=[1, 2]), "seed=0", "returned 2 flags"),
        (trio(agents=2), "seed=0", "but the env has 3"),
    ],
)
def test_an_env_that_departs_from_the_convention_is_refused(config, override, text):
    with pytest.raises(Fault, match=text):
        first_batch(config, override)


def test_the_checker_still_knows_gymnasiums_own_envs_to_have_one_agent():
    assert "S114" in [
        each.code for each in checked(None, "env=cartpole", "agents.agent=2").diagnostics
    ]
    assert only(checked(None, "env=kaz", "env.time_limit=9")).key == "env.time_limit"


@pytest.mark.parametrize(
    ("name", "limit"),
    [("toy_envs.Trio", 4), ("Foraging-5x5-3p-1f-coop-v3", 50), ("rware:rware-tiny-2ag-v2", 500)],
)
def test_what_probe_writes_runs_unedited(name, limit):
    probed = shapewright.probe(name)
    assert probed.ok
    assert f"time_limit: {limit} " in probed.yaml
    brief = ["collector={num_envs:1,frames_per_batch:4,total_frames:4}", "eval.max_steps=4"]
    assert (
        "eval/agents/return"
        in shapewright.run(written(probed.yaml), *brief, "logger=none").metrics[0]
    )


def test_a_loaded_policy_takes_and_gives_tuples():
    env = Trio(masks=True)
    act = shapewright.load(shapewright.run(written(trio(masks=True))).folder).start(env)
    assert act(*env.reset()) == (1, 2, 3)
