"""`algorithm.learner` changes the loss, and nothing else."""

import pytest

import shapewright
from experiments import (
    box,
    checked,
    clock,
    discrete,
    echo,
    only,
    plan_of,
    training,
    untimed,
    written,
)


def mine(base, **args):
    return {"learner": f"user_learners.Decaying{base}", "args": args}


@pytest.mark.trains
@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("mappo", "PpoLearner"),
        ("happo", "HappoLearner"),
        ("iql", "QLearner"),
        ("qmix", "MixedQLearner"),
        ("maddpg", "DdpgLearner"),
        ("masac", "SacLearner"),
    ],
)
def test_with_a_weight_of_0_it_is_the_preset_and_with_more_it_learns_otherwise(name, base):
    def metrics(algorithm):
        action = box(2, low=-1, high=1) if name == "maddpg" else discrete(3)
        config = echo({"observation": box(2), "action": action}, algorithm=algorithm)
        with training(
            config, f"algorithm={name}", *["algorithm.updates=3"] * ("ppo" not in name)
        ) as run:
            assert not run.learners["team"].added_parts
            return untimed(run.train())[0]

    stock, same, other = (metrics(each) for each in ({}, mine(base), mine(base, decay=1.0)))
    assert same == stock | {"team/loss_decay": 0}
    assert other.pop("team/loss_decay") > 0
    assert other != stock


@pytest.mark.parametrize(
    ("algorithm", "key", "words"),
    [
        (
            mine("SacLearner"),
            "algorithm.learner",
            "not a subclass of this algorithm's `PpoLearner`",
        ),
        (mine("PpoLearner", dekay=1), "algorithm.args.dekay", "unexpected keyword"),
        (mine("PpoLearner", gamma=1), "algorithm.args.gamma", "ippo's own settings"),
        ({"args": {"decay": 1}}, "algorithm.learner", "needs `learner`"),
        ({"learner": "user_learners.Shadowing"}, "algorithm.learner", "sets `gamma`"),
        ({"learner": "Mine"}, "algorithm.learner", "`module.Class`"),
        ({"learner": "nowhere.Mine"}, "algorithm.learner", "cannot be imported"),
    ],
)
def test_a_mistake_is_found_at_its_key(algorithm, key, words):
    found = only(shapewright.check(clock(sections={"algorithm": algorithm}), build=True))
    assert (found.key, words in found.message) == (key, True)


def test_an_exception_in_its_file_is_put_at_its_line():
    written("import torch\nraise KeyError('oops')\n", "failing.py")
    found = only(shapewright.check(clock(), "algorithm.learner=failing.Mine", build=True))
    assert (found.key, found.file, found.line) == ("algorithm.learner", "failing.py", 2)


def test_a_group_inherits_it_unless_it_is_of_another_type():
    def learners(knights):
        algorithm = {
            "type": "q_learning",
            **mine("QLearner", decay=1),
            "groups": {"knights": knights},
        }
        plan = plan_of({"agents": {"archers": 1, "knights": 1}, "algorithm": algorithm})
        return [each.learner and each.learner.args["decay"] for each in plan.learning.values()]

    assert learners({"lr": 0.1}) == [1, 1]
    assert learners({"args": {"decay": 2}}) == [1, 2]
    assert learners({"type": "sac"}) == learners({"learner": None}) == [1, None]


def test_another_type_says_what_it_drops_of_a_preset():
    warning = only(checked(clock(), "algorithm=mappo", "algorithm.type=sac"))
    assert (warning.severity, "`critic: centralised`" in warning.message) == ("warning", True)
    assert not checked(clock(), "algorithm.type=sac").diagnostics


@pytest.mark.trains
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("unreduced", r"`loss_own` of `losses` is \[10, 2, 1\]"),
        ("broadcast", r"\[10, 2, 1\] terms, with weights \[10, 2\]"),
        ("number", "is no tensor"),
    ],
)
def test_a_loss_of_the_wrong_shape_stops_the_run(fault, words):
    algorithm = {"learner": "user_learners.Careless", "args": {"fault": fault}}
    with pytest.raises(shapewright.Fault, match=words):
        shapewright.run(clock(sections={"algorithm": algorithm}))


@pytest.mark.trains
@pytest.mark.parametrize(
    ("fault", "words"),
    [("constant", "depends on no weight"), ("return", "not logged")],
)
def test_a_loss_that_changes_nothing_brings_a_warning(fault, words):
    algorithm = {"learner": "user_learners.Careless", "args": {"fault": fault}}
    with pytest.warns(UserWarning, match=words):
        assert shapewright.run(clock(sections={"algorithm": algorithm})).score == 5


@pytest.mark.trains
def test_a_loss_that_would_only_be_logged_stops_the_run():
    algorithm = {"learner": "user_learners.Careless", "args": {"fault": "aux_loss"}}
    with pytest.raises(shapewright.Fault, match="only logged"):
        shapewright.run(clock(sections={"algorithm": algorithm}))
