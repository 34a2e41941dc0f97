from contextlib import nullcontext

import pytest
import torch

import shapewright
from experiments import box, clock, discrete, echo, only, plan_of, run_and_compare, untimed, written
from pretend_cuda import pretend_cuda
from shapewright import Fault
from shapewright.learning.trainer import Trainer
from shapewright.plan import Plan
from shapewright.tracking import Sink

SHORT = [
    "eval.max_steps=3",
    "collector.num_envs=2",
    "collector.frames_per_batch=64",
    "collector.total_frames=128",
]


@pytest.mark.trains
@pytest.mark.parametrize(
    ("mix", "algorithm", "buffer"),
    [
        (["agents.archers=1"], "ippo", "team_rows"),
        (["agents.archers=1"], "mappo", "agent_rows"),
        (["agents.archers=2", "agents.knights=1"], "ippo", "agent_rows"),
        (["agents.archers=2", "agents.knights=1"], "mappo", "team_rows"),
    ],
)
def test_kaz_trains_with_a_trace_equal_to_its_plan(mix, algorithm, buffer):
    plan = plan_of(None, *mix, f"algorithm={algorithm}", f"buffer={buffer}", *SHORT)
    run, metrics = run_and_compare(plan)
    assert [each["frames"] for each in metrics] == [64, 128]
    assert all(metrics[-1][f"{group}/loss_critic"] > 0 for group in run.learners)


@pytest.mark.trains
def test_one_archer_in_one_env_for_one_step():
    ones = [f"collector.{name}=1" for name in ("num_envs", "frames_per_batch", "total_frames")]
    run, _ = run_and_compare(plan_of(None, "experiment=one_archer", *ones))
    assert run.source.buffers[0].shape == (1, 1, 1)


@pytest.mark.trains
def test_a_plan_runs_after_a_trip_through_json():
    plan = plan_of(clock())
    restored = Plan.model_validate_json(plan.model_dump_json())
    assert restored == plan
    run_and_compare(restored)


@pytest.mark.trains
def test_the_same_seed_gives_the_same_metrics():
    def metrics(seed):
        overrides = ["collector.total_frames=512", "env.args.max_cycles=60", "logger=none"]
        return untimed(shapewright.run(SHORT, overrides, f"seed={seed}").metrics)

    first = metrics(1)
    assert any("archers/return" in each for each in first)
    assert first == metrics(1)
    assert first != metrics(2)


@pytest.mark.trains
def test_large_samples_train_on_several_threads_with_the_same_result(monkeypatch):
    monkeypatch.setattr("shapewright.machine.cores", lambda: 3)
    config = echo({"observation": box(8192), "action": discrete(3)}, envs=4, steps=16)
    plan = plan_of(config, "buffer.batch_size=64", "collector.total_frames=128")

    def trained(threads):
        torch.set_num_threads(threads)
        with Trainer(plan, Sink()) as run:
            assert torch.get_num_threads() == threads
            return untimed(run.train())

    before = torch.get_num_threads()
    try:
        assert trained(3) == [pytest.approx(each, abs=1e-3) for each in trained(1)]
    finally:
        torch.set_num_threads(before)


@pytest.mark.trains
def test_a_component_whose_rule_is_wrong_is_caught_by_the_trace(monkeypatch):
    monkeypatch.setattr(
        "shapewright_plugins.transforms.values.functions.cast", lambda x, dtype: x[..., :2]
    )
    config = clock(sections={"transforms": [{"type": "cast", "dtype": "float32"}]})
    with pytest.raises(Fault) as stop:
        shapewright.run(written(config))
    diagnostic = only(stop.value)
    assert (diagnostic.code, diagnostic.key) == ("S503", "transforms.0")
    assert "is [2, 2, 2] float32, but the Plan has [env=2, agent=2, dim0=3]" in diagnostic.message


@pytest.mark.trains
def test_a_loss_that_is_not_finite_stops_the_run():
    with pytest.raises(Fault) as stop:
        shapewright.run(written(clock(rewards=[1e30])))
    assert only(stop.value).code == "S505"
    assert "team/loss_" in only(stop.value).message


@pytest.mark.trains
def test_a_network_that_has_diverged_stops_the_run():
    with pytest.raises(Fault) as stop:
        shapewright.run(
            written(clock()), "algorithm={lr:1e30,epochs:1}", "collector.total_frames=50"
        )
    assert only(stop.value).code == "S505"


@pytest.mark.trains
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_cuda_is_refused_where_there_is_none():
    with pytest.raises(Fault, match="finds no CUDA device"):
        shapewright.run(written(clock()), "device=cuda")


@pytest.mark.trains
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_on_cuda_the_networks_move_and_the_buffer_stays(device):
    """It takes a real GPU if there is one, so that its body also runs where there is none."""
    with nullcontext() if torch.cuda.is_available() else pretend_cuda():
        run, _ = run_and_compare(plan_of(None, f"device={device}", "algorithm=mappo", *SHORT))
        assert all(each.is_cuda for each in run.learners["archers"].actor.parameters())
        assert not any(each.is_cuda for each in run.source.buffers[0].allocated().values())
