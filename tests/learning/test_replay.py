"""Replayed observations get the current statistics."""

import pytest
import torch

import shapewright
from experiments import (
    box,
    checked,
    clock,
    discrete,
    echo,
    experiment,
    only,
    plan_of,
    run_and_compare,
    training,
    written,
)
from shapewright.acting.actor import Actor
from shapewright.acting.rollout import Rollout
from shapewright.backend.tensors import leaves
from shapewright.config import Loader
from shapewright.config.migration import migrated, stored_defaults
from shapewright.envs.placement import local_vector_env
from shapewright.learning.trainer import Trainer
from shapewright.runs.planning import check_config
from shapewright.shapes.keys import is_observation
from shapewright.tracking import Sink

NORMALIZE, STACK = {"type": "normalize"}, {"type": "stack_frames", "n": 2}
NORMALIZE_VECTOR = NORMALIZE | {"keys": ["team.observation.vector"]}
IQL = ["algorithm=iql", "algorithm={updates:1,warmup_frames:0}", "buffer.batch_size=8"]


def torchrl(target, **options):
    keys = ["team.observation"]
    return {"type": "torchrl", "target": target, "keys": keys, "output": {}, **options}


def on_the_clock(*transforms):
    """Its observations count the episodes, so their mean keeps rising."""
    return clock(agents=3, envs=3, steps=3, length=4, sections={"transforms": list(transforms)})


def as_acted_on_now(run, steps):
    """What the policy would read at each of the run's steps, with the final statistics."""
    plan, policy = run.learners.plan, run.learners.policy
    rollout = Rollout(local_vector_env(plan, run.trace), Actor(policy, ()), plan, run.trace, 0)
    frames = []
    while len(frames) < steps:
        for step, after, _ in rollout.play_episodes(4):
            pairs = {"": step, "next.": after}.items()
            frames.append(
                {p + k: v for p, part in pairs for k, v in part.items() if is_observation(k)}
            )
    return {k: torch.stack([torch.as_tensor(f[k]) for f in frames[:steps]], 1) for k in frames[0]}


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "transforms",
    [
        [NORMALIZE],
        [STACK, NORMALIZE, {"type": "flatten"}],
        [
            NORMALIZE,
            STACK,
            {"type": "clip", "high": 0.5},
            {"type": "stack_frames", "n": 3, "axis": "frame"},
        ],
        [NORMALIZE, {"type": "agent_id"}, {"type": "concat"}, {"type": "step_limit", "steps": 9}],
        [NORMALIZE, {"type": "scale", "factor": 3}, NORMALIZE],
        [NORMALIZE, torchrl("ObservationNorm", args={"loc": 1, "scale": 2})],
        [torchrl("VecNorm")],
        [torchrl("VecNormV2", args={"reduce_batch_dims": True})],
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", ["[env,time]", "[env,time,agent]"])
def test_old_rows_are_sampled_as_the_policy_would_see_them_now(transforms, layout):
    words = [*IQL, "collector.total_frames=36", f"buffer.layout={layout}"]
    with training(on_the_clock(*transforms), *words) as run:
        first = next(iterations := run.train()) and run.source.batch.clone()
        list(iterations)
        expected = as_acted_on_now(run, 12)
        order = torch.randperm(len(run.source.buffers[0]))[:-5]  # uneven shares of the agents
        rows = leaves(run.source.renormaliser(run.source.buffers[0][order]))
    assert not torch.allclose(first["team", "observation"], expected["team.observation"][:, :3])
    for key, values in expected.items():
        values = values.transpose(0, 1).flatten(0, 2 if "agent" in layout else 1)
        torch.testing.assert_close(rows[key], values[order])


@pytest.mark.trains
def test_it_learns_from_states_that_were_stored_under_other_statistics():
    config = experiment(
        "Ladder", {"observation": box(1), "action": discrete(4)}, agents=1, envs=8, steps=32
    )
    config["env"]["library"], config["transforms"] = "gymnasium", [NORMALIZE]
    words = "algorithm=iql algorithm={updates:150,lr:3e-3} buffer.batch_size=64 eval.episodes=64"
    result = shapewright.run(written(config), *words.split(), "collector.total_frames=1536")
    assert result.metrics[-1]["eval/team/return"] == 1


def test_on_policy_runs_and_those_that_opt_out_store_the_final_observations():
    config = on_the_clock(NORMALIZE, STACK)
    assert plan_of(config, *IQL).specs("buffer")["team.observation"].feature_names[0] == "history"
    assert (
        plan_of(config).replay is plan_of(config, *IQL, "buffer.renormalize=false").replay is None
    )
    assert only(checked(config, "buffer.renormalize=true")).key == "buffer.renormalize"


@pytest.mark.parametrize(
    "transforms",
    [
        [NORMALIZE, torchrl("TimeMaxPool", args={"T": 2})],
        [NORMALIZE, torchrl("CatTensors", args={"out_key": "team.observation"})],
        [torchrl("VecNormV2")],  # which has statistics for each env
    ],
    ids=str,
)
def test_check_warns_of_a_transform_that_cannot_be_repeated_on_samples(transforms):
    report = checked(on_the_clock(*transforms), *IQL)
    assert (only(report).code, report.plan.replay) == ("S212", None)


def test_a_normaliser_after_such_a_transform_is_repeated():
    report = checked(on_the_clock(torchrl("TimeMaxPool", args={"T": 2}), NORMALIZE), *IQL)
    assert (report.diagnostics, report.plan.replay.start) == ((), 1)


def with_a_picture(*transforms):
    picture = box({"height": 8}, {"width": 8}, {"channel": 3}, dtype="uint8")
    specs = {"observation": {"picture": picture, "vector": box(2)}, "action": discrete(2)}
    return echo(specs, envs=3, steps=3, transforms=list(transforms))


def test_only_the_keys_that_depend_on_the_statistics_are_stored_raw():
    small = {"type": "resize", "height": 2, "width": 2}
    chain = [NORMALIZE_VECTOR, small, STACK | {"keys": ["team.observation.picture"]}]
    stored = plan_of(with_a_picture(*chain), *IQL).specs("buffer")
    assert stored["team.observation.picture"].feature_shape == (2, 2, 2, 3)
    assert stored["team.observation.vector"].feature_shape == (2,)
    joined = [
        NORMALIZE_VECTOR,
        small,
        {"type": "to_image"},
        {"type": "flatten"},
        {"type": "concat"},
    ]
    stored = plan_of(with_a_picture(*joined), *IQL).specs("buffer")
    assert stored["team.observation.picture"].feature_shape == (8, 8, 3)


def as_stored_before_the_option(config):
    """Returns the Plan that such a run had, and the Plan with which it now resumes."""
    old = plan_of(config, *IQL, "buffer.renormalize=false", "collector.total_frames=27")
    buffer = {
        name: value for name, value in old.defaults["buffer"].items() if name != "renormalize"
    }
    old = old.model_copy(update={"defaults": {**old.defaults, "buffer": buffer}})
    today = Loader(written(config)).compose([*IQL, "collector.total_frames=27"])
    return old, check_config(migrated(today, old)).plan


@pytest.mark.trains
@pytest.mark.parametrize(
    "config",
    [
        on_the_clock(NORMALIZE),
        on_the_clock(STACK, NORMALIZE, NORMALIZE),
        with_a_picture({"type": "to_image"}, NORMALIZE_VECTOR),
    ],
)
def test_a_format_1_buffer_is_converted_so_that_it_gives_the_same_samples(config):
    old, new = as_stored_before_the_option(config)
    with Trainer(old, Sink()) as run:
        list(run.train())
        saved, before = run.state_dict() | {"format_version": 1}, leaves(run.source.buffers[0][:])
    with Trainer(new, Sink(), saved=saved) as run:
        after = leaves(run.source.renormaliser(run.source.buffers[0][:]))
    torch.testing.assert_close(after, before, atol=1e-4, rtol=1e-4)


def test_a_format_1_buffer_that_cannot_be_converted_keeps_its_form():
    old, new = as_stored_before_the_option(on_the_clock(NORMALIZE, STACK))
    assert (new.replay, new.buffers) == (None, old.buffers)


@pytest.mark.parametrize(
    ("config", "differs"),
    [
        ({"algorithm": {"type": "ppo"}, "transforms": [NORMALIZE]}, False),
        ({"algorithm": {"type": "sac"}, "transforms": [STACK]}, False),
        ({"algorithm": {"type": "sac"}, "transforms": [NORMALIZE]}, True),
        ({"algorithm": {"type": "sac"}, "transforms": "${oc.decode:${oc.env:CHAIN}}"}, True),
        ({"algorithm": "${oc.decode:${oc.env:A}}", "transforms": [{"type": "${oc.env:T}"}]}, True),
    ],
)
def test_an_old_run_differs_from_a_new_one_only_if_its_replay_may_have_been_stale(config, differs):
    assert stored_defaults({}, config)["buffer"]["renormalize"] is not differs


@pytest.mark.trains
@pytest.mark.parametrize(("later", "is_stale"), [([], False), ([{"type": "normalize"}], True)])
def test_a_last_action_keeps_replay_from_being_renormalised_only_if_it_is_normalised(
    later, is_stale
):
    transforms = [{"type": "normalize"}, {"type": "last_action"}, *later]
    config = echo({"observation": box(2), "action": box(1, low=0, high=1)}, transforms=transforms)
    report = checked(config, "algorithm=isac", "algorithm.updates=1")
    assert [problem.code for problem in report.diagnostics] == ["S212"] * is_stale
    assert report.plan.replay.start == 2 * is_stale
    run_and_compare(report.plan)
