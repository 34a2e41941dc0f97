"""For every installed component and each of its examples, the rule predicts what is built."""

import pytest

from datasets import recorded
from experiments import box, discrete, echo, plan_of, run_and_compare
from shapewright.component import Algorithm, Model, Transform
from shapewright.registry import components
from soundness import assert_contains

pytestmark = pytest.mark.trains

SQUARES = [{"row": 3}, {"col": 3}, {"piece": 3}]
SPECS = {
    "observation": {
        "vector": box(4, low=-1, high=[1, 2, 3, 4]),
        "number": box(dtype="float64"),
        "index": discrete(3),
        "indices": {"kind": "multi_categorical", "nvec": [2, 3]},
        "board": {"kind": "one_hot", "shape": SQUARES},
        "grid": {"kind": "binary", "shape": SQUARES},
        "others": box({"entity": 3}, {"feature": 2}),
        "pixels": box({"height": 3}, {"width": 10}, {"channel": 3}, dtype="uint8"),
    },
    "action": discrete(3),
    "state": box(3),
}


def examples(family):
    return [
        pytest.param({"type": name, **options}, id=f"{name}-{place}")
        for name, component in components(family).items()
        for place, options in enumerate(component.examples)
    ]


def conforms(agents, **sections):
    specs = dict(SPECS)
    if algorithm := sections.get("algorithm"):
        kinds = components(Algorithm)[algorithm["type"]].action_kinds
        specs["action"] = SPECS["action"] if "categorical" in kinds else box(2, low=-1, high=1)
    config = echo(specs, agents=agents, envs=agents, steps=4, **sections)
    config.setdefault("algorithm", {"epochs": 1})
    config.setdefault("model", {"hidden": [8]})
    if algorithm and components(Algorithm)[algorithm["type"]].offline:
        recorded(config | {"algorithm": {}}, 2)
        run_and_compare(plan_of(config | {"dataset": {"path": "data.json", "updates": 2}}))
        return
    plan = plan_of(config)
    run, _ = run_and_compare(plan)
    assert_contains(plan.specs("collector"), run.source.batch)


@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize("transform", examples(Transform))
def test_a_transform_on_the_env(transform, agents):
    conforms(agents, transforms=[transform])


@pytest.mark.parametrize(
    "transform",
    [e for e in examples(Transform) if components(Transform)[e.values[0]["type"]].stateless],
)
def test_a_transform_on_samples(transform):
    conforms(3, buffer={"layout": ["env", "time", "agent"], "transforms": [transform]})


@pytest.mark.parametrize("model", examples(Model))
def test_a_model(model):
    conforms(3, model=model)


@pytest.mark.parametrize("algorithm", examples(Algorithm))
def test_an_algorithm(algorithm):
    conforms(3, algorithm=algorithm)
