from pathlib import Path

import pytest

import shapewright
from experiments import box, checked, discrete, experiment, first_batch, only, training, written
from shapewright import Fault
from soundness import same_in_arrays


def counters(**args):
    config = experiment("", {"observation": box(1), "action": discrete(2)}, steps=4)
    return config | {"env": {"library": "arrays", "target": "array_envs.Counters", "args": args}}


@pytest.mark.trains
def test_deaths_late_rewards_and_resets_are_worked_out_from_the_flags():
    with training(counters()) as run:
        batch = run.source.collector.collect()
    team, after = batch["team"], batch["next", "team"]
    assert team["observation"][..., 0, 0].tolist() == [[0, 1, 0, 1], [0, 1, 2, 0]]
    assert after["observation"][1, ..., 0].tolist() == [[1, 1], [2, 0], [3, 0], [1, 1]]
    assert team["mask"][1, :, 1].tolist() == [True, False, False, True]
    assert batch["next", "truncated"][..., 0].nonzero().tolist() == [[0, 1], [0, 3], [1, 2]]
    assert after["truncated"][1, 2, :, 0].tolist() == [True, False]
    assert team["action"].max() <= 1
    assert run.source.collector.metrics["team/return"] == pytest.approx(7 / 3)
    assert run.source.collector.metrics["team/episode_length"] == pytest.approx(10 / 6)


@pytest.mark.trains
@pytest.mark.parametrize("seed", range(4))
def test_a_generated_env_gives_the_same_batches_in_arrays_as_one_by_one(seed):
    same_in_arrays(seed)


@pytest.mark.trains
@pytest.mark.parametrize(
    ("spoil", "code", "message"),
    [
        (
            "'team.observation': np.zeros((2, 1), 'f')",
            "S502",
            "agents, but the env returned [2, 1]",
        ),
        ("'team.observation': np.zeros((2, 2, 1))", "S502", "returned [2, 2, 1] float64"),
        ("'team.observation': None", "S502", "returned none at step 2"),
        (
            "'team.observation': np.full((2, 2, 1), np.nan, 'f')",
            "S505",
            "holds the value nan for agent 0 at step 2 of env 0",
        ),
        (
            "'team.reward': np.ones(2)",
            "S502",
            "[2] float64 for `team.reward`, not [env=2, agent=2]",
        ),
        ("'team.reward': None", "S502", "none for `team.reward`"),
        ("'team.reward': np.full((2, 2), np.inf)", "S505", "inf for agent 0 at step 2"),
        ("'truncated': True", "S502", "[] bool for `truncated`, not [env=2]"),
        (
            "'truncated': self.steps",
            "S502",
            "is a flag, but holds the value 2.0 at step",
        ),
        ("'team.terminated': np.full((2, 2), np.nan)", "S502", "the value nan for agent 0"),
        ("'team.done': np.ones((2, 2))", "S502", "returned `team.done`, which is not declared"),
        ("'team.action_mask': np.ones((2, 2, 2))", "S502", "`team.action_mask`, which is not"),
    ],
)
def test_a_value_that_is_not_as_declared_stops_the_run(spoil, code, message):
    with pytest.raises(Fault) as caught:
        first_batch(counters(spoil=f"{{{spoil}}}"))
    assert only(caught.value).code == code
    assert message in only(caught.value).message


@pytest.mark.trains
def test_a_reset_with_other_arguments_is_refused():
    with pytest.raises(Fault) as caught:
        first_batch(counters(), "env.target=array_envs.GymLike")
    assert only(caught.value).help == "define it as `reset(self, chosen, seeds)`"


@pytest.mark.parametrize(
    "override", ["+env.groups.team=a", "+env.turn_based=true", "+env.respawn=true"]
)
def test_options_for_other_libraries_are_refused(override):
    assert only(checked(counters(), override)).key.startswith(override[1:].split("=")[0][:10])


@pytest.mark.trains
def test_a_run_is_evaluated_filmed_and_recorded_but_not_probed(cli):
    folder = shapewright.run(written(counters()), "eval.episodes=1").folder
    assert cli("eval", str(folder), "--video")[0] == 0
    assert (folder / "video.gif").stat().st_size
    assert cli("record", str(folder), "--episodes", "3", "--out", "data.json")[0] == 0
    assert Path("data.json").stat().st_size
    status, text = cli("probe", "exp.yaml")
    assert (status, "has no spaces to probe" in text) == (1, True)
