from contextlib import closing

import numpy as np
import pytest
import torch

import shapewright
from experiments import (
    box,
    clock,
    discrete,
    first_batch,
    only,
    plan_of,
    run_and_compare,
    training,
    written,
)
from processes import in_a_forked_process
from shapewright import Fault
from shapewright.component import EnvSource
from shapewright.envs.placement import env_maker
from shapewright.probing.declaring import declaration
from toy_envs import SPACES

TINY = [
    "collector.num_envs=2",
    "collector.frames_per_batch=16",
    "collector.total_frames=16",
    "eval.episodes=0",
]


def declared(target, **args):
    text, problems = declaration(EnvSource(id=None, target=target, args=args))
    assert problems == []
    return text


@pytest.mark.trains
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("space", [name for name in SPACES if name != "text"])
def test_every_space_works_as_an_observation_and_as_an_action(space):
    action = "discrete" if space == "nested" else space
    run_and_compare(plan_of(declared("toy_envs.Spaced", observation=space, action=action), *TINY))


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ({"observation": "text"}, "`observation` is a Text space"),
        ({"action": "nested"}, "`action` is a Dict space"),
    ],
)
def test_a_space_that_cannot_work_is_refused_by_name(args, text):
    with pytest.raises(Fault, match=text):
        declared("toy_envs.Spaced", **args)


@pytest.mark.trains
def test_a_multi_discrete_of_three_and_four_has_seven_logits():
    plan = plan_of(declared("toy_envs.Spaced", action="multi_discrete"), *TINY)
    run, _ = run_and_compare(plan)
    assert run.source.batch["agent", "logits"].shape[-1] == 7
    assert run.source.batch["agent", "action"].flatten(0, 2).amax(0).tolist() == [2, 3]


@pytest.mark.trains
def test_the_only_legal_action_is_the_only_one_sent_in_training_and_evaluation():
    text = declared("toy_envs.Spaced", mask=[1, 0, 0])
    run, (metrics,) = run_and_compare(plan_of(text, *TINY, "eval={episodes:2,max_steps:9}"))
    assert run.source.batch["agent", "action"].unique().tolist() == [-7]
    assert metrics["agent/entropy"] == metrics["eval/agent/return"] == 0
    with pytest.raises(Fault, match="is given an `action_mask`, which is not declared"):
        first_batch(text, *TINY, "~specs.agent.action_mask")
    with pytest.raises(Fault, match="has no legal action"):
        first_batch(text, *TINY, "env.args.mask=[0,0,0]")


@pytest.mark.trains
def test_in_turns_each_reward_goes_to_the_move_that_earned_it():
    rates = ["algorithm.gamma=0.5", "algorithm.gae_lambda=1"]
    with training(declared("toy_envs.Relay"), *TINY, *rates) as run:
        (metrics,) = run.train()
    game = run.source.batch[0, :4]
    acting = game["players", "acting"]
    assert acting.tolist() == [[1, 0], [0, 1], [1, 0], [0, 1]]
    assert game["next", "done"].flatten().tolist() == [0, 0, 0, 1]
    assert game["next", "players", "reward"][..., 0].tolist() == [[0, 1], [2, 0], [0, 3], [4, 0]]
    assert game["players", "value_target"][acting].flatten().tolist() == pytest.approx(
        [2 + 0.5 * 4, 3, 4, 0], abs=1e-6
    )
    assert metrics["players/return"] == 5


@pytest.mark.trains
def test_a_player_can_be_put_out_and_only_the_mover_needs_a_mask():
    game = first_batch(declared("toy_envs.Knockout"), *TINY)[0, :4]["players"]
    assert game["mask"].T.tolist() == [[1, 1, 1, 1], [1, 1, 1, 1], [1, 0, 0, 0]]
    assert game["action"][game["acting"]].tolist() == [0, 1, 2, 3]


def test_every_corner_of_an_action_with_uneven_bounds_can_be_reached():
    action = plan_of(declared("toy_envs.Spaced", action="box of 2x2 bounds")).specs("env")[
        "agent.action"
    ]
    assert (action.low, action.high) == ((0, 1, 2, 3), (4, 5, 6, 7))


def test_a_turn_based_game_that_is_wrapped_for_torchrl_is_refused():
    source = EnvSource(id=None, target="torchrl_envs.wrapped_game", args={})
    text, (problem,) = declaration(source)
    assert "library: torchrl" in text
    assert "left without a done flag, and is back at step 2" in problem.message


@pytest.mark.trains
def test_an_aec_env_declared_as_parallel_is_told_what_to_set():
    with pytest.raises(Fault, match=r"set `env\.turn_based: true`"):
        first_batch(
            declared("toy_envs.Relay"), *TINY, "env.turn_based=false", "~env.observe_waiting"
        )


def crowd(action, **args):
    specs = {"crowd": {"observation": box(1), "action": action}, "state": box(1)}
    env = {"library": "torchrl", "target": "torchrl_envs.Crowd", "args": args}
    return {"agents": {"crowd": 2}, "env": env, "specs": specs}


@pytest.mark.trains
@pytest.mark.parametrize("batch", [[], [1], [2], [4], [2, 2]])
def test_a_torchrl_env_batched_or_not_with_a_shared_done_and_own_rewards(batch):
    steps = first_batch(
        crowd(discrete(3), batch=batch), "collector={num_envs:4,frames_per_batch:24}"
    )
    lengths = (2 + torch.arange(4) % torch.Size(batch).numel())[:, None]
    clock = torch.arange(6) % lengths
    assert torch.equal(steps["crowd", "observation"][..., 1, 0], clock.float())
    assert torch.equal(steps["next", "state"][..., 0], clock + 1.0)
    done = steps["next", "crowd", "done"]
    assert done.shape == steps["next", "crowd", "reward"].shape == (4, 6, 2, 1)
    assert torch.equal(done[..., 0], (clock + 1 == lengths)[..., None].expand(4, 6, 2))


@pytest.mark.trains
@pytest.mark.parametrize("one_hot", [True, False])
def test_an_integer_action_reaches_an_env_in_the_form_that_it_wants(one_hot):
    steps = first_batch(crowd(discrete(3), one_hot=one_hot), *TINY)
    assert steps["crowd", "action"].unique().tolist() == [0, 1, 2]
    assert torch.equal(steps["next", "crowd", "reward"][..., 0].long(), steps["crowd", "action"])


@pytest.mark.trains
def test_a_batch_that_does_not_go_into_the_envs_is_refused():
    with pytest.raises(Fault, match="a batch of 3, which does not go into 2 envs"):
        first_batch(crowd(discrete(3), batch=[3]), *TINY)


@pytest.mark.trains
def test_a_chess_like_env_learns_through_flatten_and_an_mlp():
    overrides = [
        "transforms=[{type:flatten}]",
        "model=mlp",
        "algorithm.lr=1e-3",
        "buffer.batch_size=32",
    ]
    counts = "collector={num_envs:4,frames_per_batch:128,total_frames:2048}"
    with training(declared("torchrl_envs.Board"), *overrides, counts, "eval.episodes=20") as run:
        assert list(run.train())[-1]["eval/agent/return"] == 1


@pytest.mark.trains
def test_vmas_is_truncated_at_max_steps_and_keeps_its_true_last_observation():
    with training(None, "env=balance", "env.args.max_steps=3", *TINY) as run:
        list(run.train())
    held = run.source.buffers[0].contents()
    after, seen = held["next", "agents"], held["agents", "observation"]
    assert after["truncated"][0, :, 0, 0].tolist() == [0, 0, 1, 0, 0, 1, 0, 0]
    assert not after["terminated"].any()
    assert torch.equal(after["observation"][:, 1], seen[:, 2])
    moved, jumped = ((after["observation"][:, 2] - seen[:, t])[..., :2].abs().max() for t in (2, 3))
    assert moved < 0.05 < jumped


@pytest.mark.trains
def test_a_misspelt_vmas_argument_is_an_error():
    with pytest.raises(Fault, match="the scenario has no argument `pakage`"):
        first_batch(None, "env=balance", "env.args.pakage=3", *TINY)


@pytest.mark.trains
@pytest.mark.parametrize(
    ("preset", "module", "command"),
    [
        ("navigation", "vmas", "pip install vmas"),
        ("simple_spread", "mpe2", "pip install mpe2"),
        ("multiwalker", "Box2D", "pip install 'pettingzoo[sisl]'"),
    ],
)
def test_a_missing_library_gets_its_install_command(preset, module, command):
    written(f"raise ModuleNotFoundError(name={module!r})", f"hidden/{module}.py")
    done = in_a_forked_process(f"env={preset}", "logger=none", path="hidden")
    assert done.returncode == 1
    assert done.stderr.startswith("error[S506]")
    assert f"help: run `{command}`" in done.stderr


@pytest.mark.trains
def test_unlike_agents_in_one_group_are_refused_with_the_split_that_works():
    config = clock(agents=3)
    config["env"]["target"] = "toy_envs.Unlike"
    with pytest.raises(Fault) as stop:
        shapewright.run(written(config))
    assert only(stop.value).help.endswith(
        "`agents: {agents: 2, agents_2: 1}` and "
        '`env.groups: {agents: ["agent_0", "agent_1"], agents_2: ["agent_2"]}`'
        "; or pad `action`, with `agent_sizes: [5, 5, 6]`"
    )


@pytest.mark.trains
@pytest.mark.parametrize(
    ("how", "text"),
    [
        ("team reward", "returned (dict, float, dict, dict, dict), not 5 mappings by agent"),
        ("four values", "`step` returned 4 values"),
        ("no info", "`reset` returned (dict, NoneType)"),
        ("no seed", "does not take `seed`"),
        ("no agents", "set `self.agents` in `reset`"),
        ("no spaces", "does not give each agent's spaces"),
    ],
)
def test_a_slip_in_the_api_gets_a_diagnostic(how, text):
    config = clock()
    config["env"] |= {"target": "toy_envs.broken", "args": {"how": how}}
    with pytest.raises(Fault) as stop:
        first_batch(config)
    assert text in str(stop.value)


@pytest.mark.trains
def test_a_state_may_fail_only_where_nothing_is_bootstrapped_from_it(monkeypatch):
    def state(env):
        return np.full(1, 1 / len(env.agents) + env.t, np.float32)

    monkeypatch.setattr("toy_envs.Clock.state", state)
    config = clock(length=2, steps=2)
    config["specs"]["state"] = box(1)
    assert first_batch(config)["next", "state"][0, :, 0].tolist() == [1.5, 1.5]
    with pytest.raises(ZeroDivisionError):
        first_batch(config, "env.args.ending=truncated")


def test_each_magent2_army_takes_its_own_actions_at_the_first_step():
    stay, attack = np.array(6), np.array(13)
    with closing(env_maker(plan_of(None, "env=battle"))()) as battle:
        for seed in (0, None):
            agents = battle.reset(seed).playing
            rewards = battle.step({a: attack if "blue" in a else stay for a in agents}).rewards
            assert [rewards["red_0"], rewards["blue_0"]] == pytest.approx([-0.005, -0.015])


@pytest.mark.trains
@pytest.mark.parametrize("batch", [[], [2]])
def test_torchrl_agents_with_different_bounds_are_not_held_to_the_narrowest(batch):
    text = shapewright.probe("torchrl_envs.UnevenCrowd", f"batch={batch}").yaml
    assert ("low: -1, high: 1}" in text, "low: -5, high: 5}" in text) == (True, True)
    config = crowd(box(1, low=-1, high=1), batch=batch)
    config["env"]["target"] = "torchrl_envs.UnevenCrowd"
    with pytest.raises(Fault, match="differ in their `action`"):
        first_batch(config, *TINY)
    shared = first_batch(config, *TINY, "env.action_bounds=declared")
    assert shared["crowd", "action"].abs().max() == 1
