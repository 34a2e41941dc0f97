"""Every built-in algorithm and model is traced whole, and then learns what it learns eagerly."""

from functools import partial
from unittest.mock import patch

import pytest
import torch

import pinned
import shapewright
from graphs import assert_learns_as_eager, replayed, trained
from in_each_process import compiled_as_eager
from launching import in_processes
from pretend_cuda import PretendGraph, pretend_cuda
from shapewright import Fault, registry
from shapewright.backend.graphs import compiler, guards
from shapewright.backend.graphs.cuda import CudaGraph
from shapewright.component import Algorithm
from soundness import accepted_and_run, same_when_compiled

pytestmark = pytest.mark.trains

SCHEDULED = "algorithm.lr_schedule=linear"
TRANSFORMS = "transforms=[{type:normalize},{type:stack_frames,n:2},{type:step_limit,steps:3}]"
BURN_IN = "buffer={burn_in:2,slice_len:2}"
OWN_METHOD = (
    "model={type:module,target:user_methods.Gru,memory:4,args:{extra:2},extra_outputs:{extra:2}}"
    " algorithm={learner:user_methods.CuriousMixedQLearner,args:{extra:extra}}"
    " algorithm.mixer={target:user_methods.Weighted}"
    " transforms=[{type:last_action},{type:normalize}]"
)
RUNS = {
    "ippo": f"{pinned.RUNS['ippo']} {SCHEDULED} algorithm.entropy_schedule=cosine {TRANSFORMS}",
    "mappo": f"{pinned.RUNS['mappo']} algorithm={{normalize_values:true,value_clip:0.2}}",
    "happo": f"{pinned.RUNS['mappo']} algorithm.sequential=true",
    "attention": f"{pinned.RUNS['ippo']} ~model model={{type:attention}}",
    "iql": f"{pinned.RUNS['iql']} {SCHEDULED} algorithm.exploring=1",
    "vdn": f"{pinned.RUNS['vdn']} algorithm.normalize_rewards=true",
    "qplex": f"{pinned.RUNS['qmix, recurrent']} algorithm={{mixer:qplex,td_lambda:0.5}} {BURN_IN}",
    "pqn": f"discrete.yaml algorithm=pqn algorithm.epochs=2 {SCHEDULED}",
    "mat": "discrete.yaml algorithm=mat algorithm={epochs:2,width:8}",
    "facmac": "continuous.yaml algorithm=facmac algorithm.updates=3",
    "a user's method": f"{pinned.RUNS['vdn']} ~model {BURN_IN} {OWN_METHOD}",
    **{
        name: pinned.RUNS[name]
        for name in (
            *("ippo, recurrent", "qmix", "qmix, recurrent", "iddpg", "maddpg"),
            *("isac", "masac", "masac, discrete"),
            *("bc", "bc, continuous", "crr", "crr, continuous", "cql", "cql, continuous"),
        )
    },
}
CHAIN, STEP, UPDATE = "the chain of transforms", "the policy's step", "the update of `team`"


def plan_named(name, *overrides):
    pinned.copy_stored()
    longer = "dataset.updates=9" if "dataset" in RUNS[name] else "collector.total_frames=64"
    report = shapewright.check(RUNS[name].split(), longer, "eval.episodes=0", *overrides)
    assert report.ok, Fault(*report.diagnostics)
    return report.plan


def test_every_built_in_algorithm_is_traced_here():
    types = {plan_named(name).config["algorithm"]["type"] for name in RUNS}
    assert types == set(registry.components(Algorithm))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_replays_its_graphs_learns_what_an_eager_one_does(name):
    run = replayed(plan := plan_named(name))
    updates = [f"the update of agent {n} of `team`" for n in range(3)] * (name == "happo")
    expected = {*(updates or [UPDATE]), *([STEP] if plan.collector else [])}
    assert not run.warnings
    assert set(run.compiled) - {CHAIN} == expected
    assert (CHAIN in run.compiled) == bool(plan.transforms and plan.collector)
    assert_learns_as_eager(run, plan)


def test_a_step_and_an_update_are_one_part_each_and_the_update_reads_the_buffer(monkeypatch):
    parts = []

    def backend(module, inputs, report):
        parts.append({str(node.target) for node in module.graph.nodes})
        return module.forward

    monkeypatch.setattr(compiler, "compiled_for_cpu", backend)
    trained(plan_named("ippo, recurrent"), compile=True)
    step, update = parts
    assert "aten.argmax.default" in step
    assert {"aten.index_select.default", "aten._foreach_norm.Scalar"} <= update


@pytest.mark.parametrize("name", ["ippo", "iql", "masac"])
def test_schedules_and_a_filling_buffer_never_cause_another_trace(name):
    def traces(frames):
        with patch.object(compiler, "Graph", side_effect=compiler.Graph) as made:
            run = replayed(plan_named(name, SCHEDULED, f"collector.total_frames={frames}"), "auto")
        assert UPDATE in run.compiled
        assert not run.warnings
        return made.call_count

    assert traces(112) == traces(208)


def test_validating_on_samples_of_another_size_causes_no_other_trace():
    pinned.copy_stored()
    words = [*pinned.RUNS["crr"].split(), "dataset={updates:12,log_every:3}", "eval.episodes=0"]
    assert replayed(shapewright.check(words).plan).notes == ["Compiled the update of `team`."]


def test_a_convolution_on_a_minibatch_of_one_row_is_replayed():
    assert same_when_compiled(accepted_and_run(1946), for_real=False) == ["replayed graphs"]


def test_a_short_run_is_not_compiled_and_says_so():
    run = trained(plan_named("ippo"))
    assert run.notes == ["Not compiling, since the run is too short to repay it."]


def test_auto_waits_for_the_end_of_the_warm_up_so_that_it_compiles_the_step_once():
    run = replayed(plan := plan_named("iql", "collector.total_frames=112"), "auto")
    assert run.compiled == [STEP, UPDATE]
    assert_learns_as_eager(run, plan)


def test_without_a_cpp_compiler_a_run_is_eager_and_says_so(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(compiler.Job, "is_repaid", lambda *_: True)
    run = trained(plan := plan_named("ippo"))
    assert "`no-such-compiler` is not installed" in run.warnings[0].message
    assert not run.compiled
    with pytest.raises(Fault, match="S522"):
        trained(plan, compile=True)


def test_a_graph_that_differs_from_eager_is_never_used(monkeypatch):
    def miscompiled(module, inputs, report):
        return lambda *x: [t * 1.1 if t.is_floating_point() else t for t in module.forward(*x)]

    monkeypatch.setattr(compiler, "compiled_for_cpu", miscompiled)
    monkeypatch.setattr(compiler.Job, "is_repaid", lambda *_: True)
    run = trained(plan := plan_named("mappo", "collector.total_frames=128"))
    assert not run.compiled
    assert [w.message.split(" is not compiled: its graph differs")[0] for w in run.warnings] == [
        STEP,
        UPDATE,
    ]
    assert_learns_as_eager(run, plan, tolerance=0)


@pytest.mark.parametrize("name", ["ippo", "iql", "masac"])
def test_on_a_gpu_the_graphs_are_captured_and_replayed(name, monkeypatch):
    monkeypatch.setattr(PretendGraph, "replays", 0)
    monkeypatch.setattr(guards, "_UNWATCHED", (*guards._UNWATCHED, "pretend_cuda."))
    with pretend_cuda():
        run = replayed(plan := plan_named(name, "device=cuda"))
        assert not run.warnings
        assert {STEP, UPDATE} <= set(run.compiled)
        assert PretendGraph.replays > 20
        assert_learns_as_eager(run, plan)


@pytest.mark.gpu
@pytest.mark.parametrize("name", RUNS)
def test_cuda_graphs_on_a_real_gpu_learn_what_an_eager_run_does(name):
    run = trained(plan := plan_named(name, "device=cuda"), compile=True)
    assert not run.warnings
    assert any(job.startswith("the update") for job in run.compiled)
    assert (STEP in run.compiled) == bool(plan.collector)
    assert_learns_as_eager(run, plan, tolerance=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["iql", "qmix", "maddpg", "masac", "cql"])
def test_cuda_graphs_on_a_real_gpu_move_the_target_networks(name):
    run = trained(plan := plan_named(name, "device=cuda", "algorithm.tau=0.5"), compile=True)
    assert not run.warnings
    assert_learns_as_eager(run, plan, tolerance=1e-3)


def test_a_cuda_graph_writes_back_a_tensor_whose_version_has_not_changed():
    with pretend_cuda():
        target, weight = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda")
        graph = CudaGraph(lambda x, y: [x.data.lerp_(y, 0.5)], [target, weight], target.device)
        graph(target, weight)
        assert target.tolist() == [0.5, 0.5]


def test_on_a_gpu_auto_compiles_nothing():
    with pretend_cuda():
        run = replayed(plan_named("ippo", "device=cuda"), "auto")
    assert (run.compiled, run.warnings) == ([], [])


@pytest.mark.gpu
def test_an_update_that_waits_for_the_gpu_is_refused_and_leaves_cuda_usable():
    plan = plan_named("ippo", "device=cuda", "algorithm.learner=changing_code.TakesEigenvalues")
    with pytest.raises(Fault, match="synchronizing"):
        trained(plan, compile=True)
    assert trained(plan, compile=False).metrics


@pytest.mark.parametrize(
    ("name", "learner"), [("mappo", "changing_code.HasAnUnusedHead"), ("vdn", "null")]
)
def test_two_processes_communicate_in_the_middle_of_their_graphs(name, learner):
    plan = plan_named(name, "distributed.processes=2", f"algorithm.learner={learner}")
    assert in_processes(partial(compiled_as_eager, plan)) == [[STEP, UPDATE]] * 2
