"""A stored run is judged by what it means, and not by how the code that wrote it was laid out."""

import json
from pathlib import Path

import pytest
import torch

import shapewright
from experiments import clock, contents, only, untimed, written
from shapewright import Fault
from shapewright.component import Positive
from shapewright_plugins.algorithms.ppo.learner import PpoLearner
from shapewright_plugins.algorithms.ppo.options import Ppo

pytestmark = pytest.mark.trains

LONGER = "collector.total_frames=20"


@pytest.fixture
def upgrade(install):
    """Trains `out` with today's PPO. Its call installs another, and resumes `out` with that."""
    for folder in ("out", "control"):
        shapewright.run(written(clock()), f"hydra.run.dir={folder}")
    expected = untimed(shapewright.resume("control", LONGER).metrics)

    def resume_with(algorithm):
        install(algorithm)
        shapewright.load("out")
        assert untimed(shapewright.resume("out", LONGER).metrics) == expected

    return resume_with


class MovedLearner(PpoLearner):
    def __init__(self, setup, passes, bonus=0.0, **options):
        super().__init__(setup, epochs=passes, **options)


def test_a_learner_that_has_moved_and_renamed_an_argument_goes_on(upgrade, monkeypatch):
    home = "shapewright_plugins.algorithms.MovedLearner"
    monkeypatch.setattr(home, MovedLearner, raising=False)

    class Later(Ppo):
        name = "ppo"
        bonus: float = 0.0

        def learning(self, group):
            learning = super().learning(group)
            recipe = {**learning.recipe, "_target_": home, "bonus": self.bonus}
            recipe["passes"] = recipe.pop("epochs")
            return learning.model_copy(update={"recipe": recipe})

    upgrade(Later)
    plan = json.loads(Path("out/plan.json").read_text())
    assert plan["learning"]["team"]["recipe"]["_target_"] == home


@pytest.mark.parametrize("is_of_first_release", [False, True])
@pytest.mark.usefixtures("trusted")
def test_a_run_keeps_the_defaults_that_it_began_with(upgrade, is_of_first_release):
    class Later(Ppo):
        name = "ppo"
        critic_coeff: Positive = 9.0

    if is_of_first_release:
        plan = json.loads(Path("out/plan.json").read_text())
        del plan["defaults"], plan["env"]["sides"], plan["env"]["source"]["action_bounds"]
        Path("out/plan.json").write_text(json.dumps(plan))
    upgrade(Later)
    again = shapewright.resume("out", "collector.total_frames=30").plan
    new = shapewright.check("exp.yaml").plan
    assert [each.learning["team"].recipe["critic_coeff"] for each in (again, new)] == [0.5, 9]


@pytest.mark.parametrize(
    ("sections", "name"),
    [
        ({"algorithm": {"epochs": "${oc.decode:${oc.env:N}}"}}, "epochs"),
        ({"transforms": [{"type": "step_limit", "steps": "${oc.decode:${oc.env:N}}"}]}, "steps"),
    ],
)
def test_a_variable_that_changes_an_option_is_refused(monkeypatch, sections, name):
    monkeypatch.setenv("N", "2")
    shapewright.run(written(clock(sections=sections)), "hydra.run.dir=out")
    monkeypatch.setenv("N", "3")
    with pytest.raises(Fault, match=f"{name}: 2 -> 3"):
        shapewright.resume("out", LONGER)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (lambda weights: weights.pop("copies.0.trunk.0.bias"), "trunk.0.bias`: not set -> [64]"),
        (lambda weights: weights.update(more=torch.zeros(2)), "`actor.more`: [2] -> not set"),
        (lambda weights: weights.update({"copies.0.trunk.0.bias": torch.zeros(1)}), "[1] -> [64]"),
    ],
)
def test_other_weights_are_refused_with_the_difference_and_nothing_changes(change, difference):
    shapewright.run(written(clock()), "hydra.run.dir=out")
    (checkpoint,) = Path("out/checkpoints").iterdir()
    state = torch.load(checkpoint)
    change(state["team"]["learners"]["team"]["actor"])
    torch.save(state, checkpoint)
    before = contents("out")
    for call in (lambda: shapewright.resume("out", LONGER), lambda: shapewright.load("out")):
        with pytest.raises(Fault) as stop:
            call()
        assert only(stop.value).code == "S510"
        assert [difference in note for note in only(stop.value).notes] == [True]
    assert contents("out") == before
