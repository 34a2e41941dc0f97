from pathlib import Path

import pytest
import yaml

from experiments import checked, clock, plan_of, run_and_compare, written
from shapewright.cli import main
from shapewright.probing.varying import fit, points_around

TINY = [
    "collector.num_envs=2",
    "collector.frames_per_batch=4",
    "collector.total_frames=4",
    "eval.episodes=0",
]


@pytest.fixture
def probe(capsys):
    def printed(*words):
        status = main(["probe", *words])
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    return printed


@pytest.mark.trains
@pytest.mark.parametrize(
    "words",
    [
        "Acrobot-v1",
        "Blackjack-v1",
        "Taxi-v4",
        "mpe/simple_world_comm-v3",
        "classic/tictactoe-v3",
        "butterfly/cooperative_pong-v6 max_cycles=2",
        "give_way max_steps=5",
        "env.library=pettingzoo env.target=toy_envs.Clock env.args.agents=1",
        "toy_envs.Relay",
        "torchrl_envs.Board",
        "torchrl_envs.Crowd batch=[2]",
    ],
)
def test_what_it_prints_passes_check_and_trains(probe, words):
    text = probe(*words.split())
    assert checked(text).diagnostics == ()
    run_and_compare(plan_of(text, *TINY))


@pytest.mark.trains
def test_it_finds_the_formulas_of_kaz(probe):
    args = ["num_archers=2", "num_knights=0", "max_zombies=10", "max_arrows=10", "spawn_delay=20"]
    names = ",".join(arg.partition("=")[0] for arg in args)
    text = probe("butterfly/knights_archers_zombies-v11", *args, "--vary", names)
    preset = yaml.safe_load(text)
    assert preset["agents"] == {"archers": 2, "knights": 0}
    assert preset["env"]["shape_free_args"] == ["spawn_delay"]
    assert preset["dims"]["row"] == (
        "1 + ${agents.archers} + 2 * ${agents.knights} "
        "+ ${env.args.max_zombies} + ${env.args.max_arrows}"
    )
    plan = plan_of(text, "agents.archers=1", "agents.knights=7", "env.args.max_arrows=1", *TINY)
    assert plan.specs("env")["knights.observation"].shape == (2, 7, 27, 5)
    run_and_compare(plan)


def test_a_size_that_follows_no_formula_stays_a_number_and_says_so(probe):
    text = probe("toy_envs.Doubling", "n=2", "--vary", "n")
    assert "shape: [{feature: 4}], dtype: float32}  # no formula fits" in text
    assert "agents: 1 + ${env.args.n}" in text
    assert "shape_free_args" not in text


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (lambda a, b: 7, "7"),
        (lambda a, b: 3 * a * b - b + 1, "1 + 3 * a * b - b"),
        (lambda a, b: a * (a - 1) // 2, "(a * a - a) // 2"),
        (lambda a, b: min(a, 6), None),
        (lambda a, b: a**3, None),
    ],
)
def test_a_formula_must_hold_on_points_that_it_was_not_fitted_to(size, text):
    fitted, held_out = points_around({"a": 2, "b": 2})
    assert not [point for point in held_out if point in fitted]
    formula = fit(*([(point, size(**point)) for point in each] for each in (fitted, held_out)))
    assert (formula and formula.text({"a": "a", "b": "b"})) == text


def test_a_state_that_fails_during_play_is_left_out(probe):
    text = probe("sisl/multiwalker-v10")
    assert "state, which fails during play" in text
    assert "state" not in plan_of(text).specs("env")


@pytest.mark.slow
def test_large_pictures_are_resized_and_batches_cut_to_fit(probe):
    text = probe("butterfly/pistonball-v6", "max_cycles=2")
    assert "{type: resize, height: 84, width: 22}" in text
    assert sum(spec.bytes for spec in plan_of(text).specs("collector").values()) <= 2**29


def test_an_existing_config_is_compared_with_its_env(cli):
    file = written(clock())
    assert cli("probe", "env=cartpole") == (0, "the env is as declared\n")
    status, printed = cli("probe", file)  # a Clock shows the number of its episode
    assert (status, "keeps state between episodes" in printed) == (0, True)
    status, printed = cli(
        "probe", file, "specs.team.action.n=4", "specs.team.observation.shape=[9]"
    )
    assert (status, printed.count("error[S502]")) == (1, 2)
    assert list(Path().iterdir()) == [file]


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("CartPol-v1", "did you mean `CartPole-v1`?"),
        ("collections.OrderedDict", "no library takes"),
        ("CartPole-v1 --vary length", "`length` cannot be varied"),
        ("CartPole-v1 --library gym", "did you mean `gymnasium`?"),
        ("butterfly/knights_archers_zombies-v11 obs_method=vector-sequence", "is a Sequence space"),
    ],
)
def test_what_cannot_be_declared_is_refused(cli, words, text):
    status, printed = cli("probe", *words.split())
    assert status == 1
    assert text in printed
