"""What real envs do beside their API, in a run and under `probe`."""

import warnings

import numpy as np
import pytest
import torch

import shapewright
from experiments import (
    box,
    checked,
    clock,
    discrete,
    first_batch,
    only,
    training,
    untimed,
    written,
)
from shapewright import Fault
from shapewright.component import EnvSource
from shapewright.probing.declaring import declaration

pytestmark = [pytest.mark.trains, pytest.mark.filterwarnings("error:warning")]

BRIEF = ["collector={num_envs:2,frames_per_batch:12,total_frames:12}", "logger=none"]


def probed(target, **args):
    source = EnvSource(id=None, target=f"habit_envs.{target}", args=args)
    return declaration(source)


def counter(target, action=None, **args):
    return {
        "agents": {"agent": 1},
        "env": {"library": "gymnasium", "target": f"habit_envs.{target}", "args": args},
        "specs": {"agent": {"observation": box(2), "action": action or discrete(3)}},
        "collector": {"num_envs": 2, "frames_per_batch": 12, "total_frames": 12},
        "logger": {"mode": "disabled"},
    }


def habitual(habit, **options):
    config = clock(envs=1, sections={"eval": {"episodes": 1}})
    config["env"] |= {"target": "habit_envs.Habitual", "args": {"habit": habit}, **options}
    return config


def quiz(**args):
    env = {"library": "pettingzoo", "target": "habit_envs.Quiz", "turn_based": True, "args": args}
    return {
        "agents": {"team": 2},
        "env": env,
        "specs": {"team": {"observation": box(4), "action": discrete(2)}},
        "collector": {"num_envs": 8, "frames_per_batch": 128, "total_frames": 128},
        "logger": {"mode": "disabled"},
    }


def last_metrics(config, *overrides):
    return shapewright.run(written(config), *overrides).metrics[-1]


def returns(config, *overrides):
    metrics = last_metrics(config, *overrides)
    return [value for name, value in metrics.items() if name.endswith("/return")]


@pytest.mark.parametrize("habit", ["respawns", "wants its action"])
def test_an_agent_that_is_done_and_lives_on_needs_the_option(habit):
    with pytest.raises(Fault) as stop:
        returns(habitual(habit))
    assert (only(stop.value).code, only(stop.value).key) == ("S512", "env.respawn")
    assert returns(habitual(habit, respawn=True)) == [5, 5]
    assert "respawn: true" in probed("Habitual", habit=habit)[0]


def test_a_run_that_a_habit_has_stopped_is_resumed_with_the_option():
    with pytest.raises(Fault):
        returns(habitual("respawns"), "hydra.run.dir=out")
    assert shapewright.resume("out", "env.respawn=false").score == 3.5


def test_a_dead_agent_that_stays_listed_and_flagged_needs_no_option():
    assert returns(habitual("lingers")) == [3.5, 3.5]
    assert "respawn" not in probed("Habitual", habit="lingers")[0]


def test_all_ends_the_episode_for_everyone():
    (steps,) = first_batch(habitual("ends for all"))
    assert steps["next", "truncated"].flatten().tolist() == [0, 0, 1, 0, 0]
    assert not steps["next", "team", "terminated"].any()
    assert "`__all__` ends an episode" in probed("Habitual", habit="ends for all")[0]


def test_a_reward_for_no_agent_is_refused():
    with pytest.raises(Fault, match="`team` is paid at step 1 of env 0, but is not among"):
        first_batch(habitual("pays a stranger"))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_agent_that_is_truncated_unseen_is_bootstrapped_from_what_it_saw_last(workers):
    config = habitual("is cut unseen")
    (steps,) = first_batch(config, f"collector.workers={workers}")
    assert steps["next", "team", "observation"][:3, 1].tolist() == [[1, 1, 2], [1, 1, 2], [0, 0, 0]]
    with pytest.warns(UserWarning, match="`agent_1` is truncated at step 2") as told:
        returns(config, f"collector.workers={workers}", "eval.episodes=0")
    assert len([each for each in told if "S512" in str(each.message)]) == 1


@pytest.mark.parametrize(
    ("how", "options", "last"), [("with info", [], 3), ("by reset", [], 2), ("inline", ["true"], 2)]
)
def test_the_next_episodes_first_observation_is_never_taken_for_a_last_one(how, options, last):
    given = [f"env.autoreset={each}" for each in options]
    steps = first_batch(counter("ResetsItself", how=how), *given)
    assert steps["next", "agent", "observation"][0, :, 0, 0].tolist() == [1, 2, last] * 2
    text, problems = probed("ResetsItself", how=how)
    assert "autoreset: true" in text
    assert ["no last observation" in each.message for each in problems] == [True] * (last == 2)


def test_the_dead_of_an_env_that_resets_itself_do_not_seem_to_return():
    (steps,) = first_batch(habitual("resets itself"))
    assert steps["next", "done"].flatten().tolist() == [0, 0, 0, 0, 1]
    assert steps["next", "team", "observation"][-1].tolist() == [[1, 5, 1], [0, 0, 0]]


@pytest.mark.parametrize("source", ["own", "global", "nested"])
def test_one_seed_gives_one_run_of_an_env_that_seeds_itself_at_random(source):
    config = counter("DrawsEntropy", source=source)
    first, second = (
        first_batch(config, f"collector.workers={n}")["next", "agent", "observation"]
        for n in (0, 1)
    )
    assert torch.equal(first, second)
    assert len(first[..., 1].unique()) == 12
    assert "reseed: true" in probed("DrawsEntropy", source=source)[0]


def test_an_env_that_keeps_its_generator_is_seeded_once_and_raises_no_alarm():
    with training(counter("Counter")) as run:
        run.source.collector.collect()
        (env, _) = (each.env for each in run.source.collector.env.simulators)
    assert env.np_random_seed == np.random.SeedSequence(0).generate_state(2)[0]
    text, problems = probed("Counter")
    assert (text.count("#"), problems) == (1, [])


def test_an_env_that_takes_only_small_seeds_gets_them():
    assert returns(counter("SmallSeeds")) == [3, 3]


def test_probe_finds_an_env_that_ignores_its_seed():
    (warning,) = probed("DrawsEntropy", source="always")[1]
    assert (warning.severity, "ignores its seed" in warning.message) == ("warning", True)


def test_a_known_normalising_wrapper_is_refused_and_a_likely_one_brings_a_warning():
    with pytest.raises(Fault, match=r"`NormalizeObservation` keeps running(.|\n)*type: normalize"):
        returns(counter("normalised"))
    assert returns(counter("normalised"), "env.ignore=[running_statistics]") == [3, 3]
    with pytest.warns(UserWarning, match="`Centred` keeps running statistics"):
        returns(counter("Centred"))


@pytest.mark.parametrize(("target", "args"), [("normalised", {}), ("Centred", {"mean_name": "m"})])
def test_probe_points_from_hidden_state_to_our_normaliser(target, args):
    (warning,) = probed(target, **args)[1]
    assert (warning.severity, "{type: normalize}" in warning.help) == ("warning", True)


def test_a_mask_from_a_method_is_declared_and_used():
    with pytest.raises(Fault, match=r"`action_masks`(.|\n)*shape: \[3\]"):
        returns(counter("MaskedByMethod"))
    text, problems = probed("MaskedByMethod")
    assert (returns(text, *BRIEF), problems) == ([3, 3], [])


@pytest.mark.parametrize("place", ["info", "observation"])
@pytest.mark.parametrize("sizes", [[2, 3], [2, 2]])
def test_a_mask_with_an_array_for_each_choice_is_used(sizes, place):
    text, problems = probed("MaskedInParts", sizes=sizes, place=place)
    assert f"action_mask: {{kind: binary, shape: [{sum(sizes)}]}}" in text
    assert (returns(text, *BRIEF), problems) == ([3, 3], [])


@pytest.mark.parametrize("forwards", [False, True])
def test_a_wrapper_of_no_library_hides_no_mask(forwards):
    text, problems = probed("Forwarding", inner="MaskedByMethod", forwards=forwards)
    assert (returns(text, *BRIEF), problems) == ([3, 3], [])


def test_a_mask_under_a_wrapper_that_changes_the_actions_is_left_out():
    assert returns(counter("steered_by_numbers", box(1, low=-1, high=1))) == [3, 3]


def test_spaces_that_come_with_reset_and_a_box_of_bools_train():
    text, problems = probed("LateSpaces")
    assert (returns(text, *BRIEF), problems) == ([1, 1], [])


@pytest.mark.parametrize(
    ("args", "declared"),
    [
        ({}, "n: 4}"),
        ({"first": -1}, "n: 4, start: -1}"),
        ({"is_multi": True}, "nvec: [4, 4]}"),
    ],
)
def test_a_space_that_is_too_small_is_declared_as_it_was_seen(args, declared):
    text, (warning,) = probed("TooSmall", **args)
    assert (declared in text, declared in warning.message) == (True, True)
    assert returns(text, *BRIEF) == [3, 3]


def test_probe_declares_rock_paper_scissors_whose_state_is_an_attribute():
    text, problems = declaration(EnvSource(id="classic/rps-v2", target=None, args={}))
    assert (checked(text).ok, problems) == (True, [])


@pytest.mark.parametrize("waiting", ["raises", "none", "the mover's"])
def test_probe_finds_an_env_that_shows_only_the_mover_its_view(waiting):
    text, problems = probed("Quiz", waiting=waiting)
    assert ("observe_waiting: false" in text, problems) == (True, [])


def test_probe_tells_of_habits_that_need_no_option():
    text, problems = probed("Quiz", pays="last")
    assert ("fills one array" in text, "that `last()` gives" in text, problems) == (True, True, [])
    assert "observe_waiting" not in text
    assert "get rewards after they have died" in probed("Sacrifice", forced=True)[0]


@pytest.mark.parametrize("pays", ["last", "stale", "rewards"])
def test_a_turn_based_env_pays_the_same_wherever_it_keeps_its_rewards(pays):
    expected = untimed([last_metrics(quiz())])
    with warnings.catch_warnings(record=True, action="always") as told:
        assert untimed([last_metrics(quiz(pays=pays))]) == expected
    assert any("env.rewards_from" in str(each.message) for each in told) == (pays == "stale")
    source = "rewards" if pays == "rewards" else "last"
    assert untimed([last_metrics(quiz(pays=pays), f"env.rewards_from={source}")]) == expected


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_an_agent_that_sees_nothing_while_it_waits_learns_from_its_own_turns(algorithm):
    options = [f"algorithm={algorithm}", "algorithm.lr=0.01", "collector.total_frames=768"]
    options += ["algorithm={updates:20,tau:0.3}"] * (algorithm == "iql")
    assert returns(quiz(waiting="raises"), *options, "eval.episodes=32")[-1] == 1


@pytest.mark.parametrize("algorithm", ["ippo", "iql", "vdn"])
def test_an_agent_learns_to_die_for_a_prize_that_comes_later(algorithm):
    config = clock(envs=8, steps=18, sections={"eval": {"episodes": 1}})
    config["env"] |= {"target": "habit_envs.Sacrifice", "args": {}}
    options = [f"algorithm={algorithm}", "algorithm.lr=0.01", "collector.total_frames=1152"]
    options += ["algorithm={updates:20,tau:0.3}"] * (algorithm != "ippo")
    assert returns(config, *options)[-1] == pytest.approx((0.1 + 1) / 2)


def test_ppo_learns_to_die_for_a_prize_that_comes_in_a_later_batch():
    config = clock(envs=32, steps=2, sections={"eval": {"episodes": 1}})
    config["env"] |= {"target": "habit_envs.Sacrifice", "args": {}}
    options = ["algorithm.lr=0.01", "collector.total_frames=1280"]
    assert returns(config, *options)[-1] == pytest.approx((0.1 + 1) / 2)


@pytest.mark.parametrize(
    ("config", "override", "text"),
    [
        (clock(), "env.observe_waiting=false", "only to a `turn_based` env"),
        (quiz(), "env.respawn=true", "needs no such option"),
        (counter("Counter"), "env.observe_waiting=false", "does not apply to gymnasium"),
        (quiz() | {"algorithm": "iql", "model": "gru"}, "env.observe_waiting=false", "it waits"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(config, override, text):
    assert text in only(checked(config, override)).message
