"""Holds the checker to its promise on generated configs. `scripts/soundness` runs thousands."""

import gc
import os
import sys
import tempfile
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random

import pytest
import torch

import shapewright
import shortcuts  # noqa: F401
from datasets import assert_holds, recorded
from experiments import checked, first_batch, plan_of, run_and_compare, untimed, written
from generator import Generator, as_arrays
from graphs import always_repaid, assert_learns_as_eager, replayed, trained
from in_each_process import trained_as_planned
from launching import in_processes
from opponents import with_opponents
from own_code import Variations
from plain_loop import assert_agrees, assert_teams_agree
from pretend_cuda import pretend_cuda
from shapewright import Fault, machine
from shapewright.acting.export import exported
from shapewright.backend import checkpoints
from shapewright.backend.tensors import leaves
from shapewright.backend.torchrl_specs import tensor_spec
from shapewright.checker.metrics import metric_names
from shapewright.config import Loader
from shapewright.runs.archive import RunArchive
from shapewright.runs.folder import Outcome, RunFolder
from shapewright.shapes.keys import BURN_IN
from shapewright.tracking import JsonlSink
from twin_configs import TWINS, assert_twin_agrees

_OFFLINE_EVERY, _BY_HAND_EVERY, _TWIN_EVERY, _EXPORT_EVERY, _OPPONENTS_EVERY = 3, 4, 20, 25, 3
_GPU_EVERY, _SHARED_EVERY, _ARRAYS_EVERY = 5, 20, 50
_GRAPHS_EVERY, _COMPILE_EVERY, _VARIANTS_EVERY = 20, 240, 12
_COUNTS = ("num_envs", "frames_per_batch", "total_frames")
_ADDED = ["agent_id"], ["last_action"]
FORMATS = (".onnx", ".onnx", ".pt2")


def _appended(**transform):
    return lambda config, case: config["transforms"].append(transform)


def _set(key, value):
    def plant(config, case):
        *path, name = key.split(".")
        section = config
        for part in path:
            section = section[part]
        section[name] = value(config) if callable(value) else value

    return plant


def _on_a_leaf(make):
    """Appends to the samples' transforms one that is wrong for some leaf, if there is such."""

    def plant(config, case):
        wrong = [(key, made) for key, leaf in case.leaves.items() if (made := make(leaf))]
        if not wrong:
            return False
        config["buffer"]["transforms"].append({**wrong[0][1], "keys": [wrong[0][0]]})
        return True

    return plant


def _frames(config):
    return config["collector"]["frames_per_batch"]


def _uneven(config, case):
    config["collector"]["num_envs"] = _frames(config) + 1


def _team_critic_on_agent_rows(config, case):
    config["algorithm"] = {"critic": "centralised"}
    config["buffer"]["layout"] = ["env", "time", "agent"]
    return "state" not in config["specs"]


def _cnn_without_a_picture(config, case):
    config["model"] = {"type": "cnn"}
    return not any("height" in leaf.axes for leaf in case.leaves.values())


def _action(spec):
    def plant(config, case):
        own = config["specs"][next(iter(config["agents"]))]
        own["action"] = spec

    return plant


def _mask_of_997(config, case):
    own = config["specs"][next(iter(config["agents"]))]
    own["action_mask"] = {"kind": "binary", "shape": [997]}


def _option_of_turns(config, case):
    config["env"] |= {"turn_based": False, "observe_waiting": False}


def _policy_for_nobody(config, case):
    """A group on its own takes agents of any name, so there only the env can tell."""
    if len(config["agents"]) == 1 and not config["env"].get("groups"):
        return False
    config["policies"] = {"greens_0": {"type": "random"}}
    return None


def _task_with_another_action(config, case):
    group = next(iter(config["agents"]))
    action = config["specs"][group]["action"]
    if (
        action["kind"] != "categorical"
        or "agent_sizes" in action
        or "action_mask" in config["specs"][group]
    ):
        return False
    config["eval"] = {"tasks": {"x": {"specs": {group: {"action": {"n": action["n"] + 1}}}}}}
    return None


def _both(*plants):
    return lambda config, case: [plant(config, case) for plant in plants]


FAULTS = {
    "compile sometimes": ("S109", _set("compile", "sometimes")),
    "flatten the agent axis": ("S204", _appended(type="flatten", axes=["agent", "feature"])),
    "stack along time": ("S204", _appended(type="stack_frames", n=2, axis="time")),
    "permute a sample's rows": (
        "S204",
        _on_a_leaf(lambda leaf: {"type": "permute", "axes": [*leaf.axes, "batch"]}),
    ),
    "unknown key": ("S202", _appended(type="cast", dtype="float32", keys=["greens.observation"])),
    "unknown axis": ("S203", _appended(type="pad", axis="nowhere", size=9)),
    "one-hot twice": (
        "S203",
        _on_a_leaf(lambda leaf: leaf.family == "bits" and {"type": "one_hot"}),
    ),
    "scale indices": (
        "S203",
        _on_a_leaf(lambda leaf: leaf.family == "indices" and {"type": "scale"}),
    ),
    "resize a vector": (
        "S203",
        _on_a_leaf(
            lambda leaf: "height" not in leaf.axes and {"type": "resize", "height": 2, "width": 2}
        ),
    ),
    "gray without RGB": (
        "S203",
        _on_a_leaf(lambda leaf: leaf.axes.get("channel") != 3 and {"type": "grayscale"}),
    ),
    "truncate floats": (
        "S203",
        _on_a_leaf(
            lambda leaf: (
                leaf.family == "numbers"
                and "float" in leaf.dtype
                and {"type": "cast", "dtype": "int64"}
            )
        ),
    ),
    "pad to less": (
        "S203",
        _on_a_leaf(
            lambda leaf: next(
                ({"type": "pad", "axis": a, "size": n - 1} for a, n in leaf.axes.items() if n > 1),
                None,
            )
        ),
    ),
    "stack samples": (
        "S209",
        _on_a_leaf(lambda leaf: "frame" not in leaf.axes and {"type": "stack_frames", "n": 2}),
    ),
    "batch axis in a spec": (
        "S206",
        _action({"kind": "binary", "shape": [{"agent": 1}]}),
    ),
    "size of zero": ("S205", _action({"kind": "categorical", "n": "2 - 2"})),
    "mask of another width": (
        "S208",
        _mask_of_997,
    ),
    "bounds crossed": (
        "S207",
        _action({"kind": "continuous", "shape": [1], "low": 1, "high": 0}),
    ),
    "group without specs": ("S113", _set("agents.greens", 1)),
    "uneven frames": ("S401", _uneven),
    "more processes than envs": ("S401", _set("distributed", {"processes": 97})),
    "no time to wait for the others": ("S109", _set("distributed", {"timeout": 0})),
    "a device that torch does not know": ("S109", _set("device", "gpu:0")),
    "sample beyond the batch": (
        "S402",
        _set("buffer.batch_size", lambda c: 3 * _frames(c) * min(c["agents"].values()) + 1),
    ),
    "layout out of order": ("S109", _set("buffer.layout", ["env", "agent", "time"])),
    "gamma beyond one": ("S109", _set("algorithm.gamma", 9.9)),
    "team critic on agent rows": ("S301", _team_critic_on_agent_rows),
    "qmix on agent rows": (
        "S301",
        _both(
            _set("algorithm", {"type": "q_learning", "mixer": "qmix"}),
            _set("buffer.layout", ["env", "time", "agent"]),
        ),
    ),
    "q-learning of bits": (
        "S301",
        _both(
            _set("algorithm", {"type": "q_learning"}),
            _action({"kind": "binary", "shape": [2]}),
        ),
    ),
    "ddpg without bounds": (
        "S301",
        _both(
            _set("algorithm", {"type": "ddpg"}),
            _action({"kind": "continuous", "shape": [2]}),
        ),
    ),
    "ppo with priorities": (
        "S301",
        _both(_set("algorithm", {}), _set("buffer.sampler", "prioritized")),
    ),
    "gru on single rows": (
        "S301",
        _both(_set("model", {"type": "gru"}), _set("buffer.sampler", "uniform")),
    ),
    "a burn-in below zero": ("S109", _set("buffer.burn_in", -1)),
    "td_lambda on single rows": (
        "S301",
        _both(
            _set("algorithm", {"type": "q_learning", "td_lambda": 0.5}),
            _set("buffer.sampler", "uniform"),
        ),
    ),
    "a mixer without a class": (
        "S109",
        _set("algorithm", {"type": "pqn", "mixer": {"target": "A"}}),
    ),
    "an extra output called memory": (
        "S109",
        _set("model", {"type": "module", "target": "a.B", "extra_outputs": {"memory": 1}}),
    ),
    "mat on agent rows": (
        "S301",
        _both(_set("algorithm", {"type": "mat"}), _set("buffer.layout", ["env", "time", "agent"])),
    ),
    "window beyond the ring": ("S402", _set("buffer.n_step", 99)),
    "ragged slices": (
        "S401",
        _both(
            _set("buffer.sampler", "slice"),
            _set("buffer.slice_len", 2),
            _set("buffer.batch_size", 1),
            _set("collector.frames_per_batch", 120),
            _set("buffer.capacity", 120),
        ),
    ),
    "episodes of no length": ("S402", _set("buffer", {"sampler": "episode"})),
    "a layer norm over two units": (
        "S302",
        _both(
            _set("algorithm", {}),
            _set("model", {"type": "mlp", "hidden": [2], "layer_norm": "hidden"}),
            _set("buffer", {}),
        ),
    ),
    "sizes for too many agents": (
        "S211",
        _action({"kind": "categorical", "n": 2, "agent_sizes": [2] * 9}),
    ),
    "offline without a dataset": ("S301", _set("algorithm", {"type": "bc"})),
    "a dataset that is not there": (
        "S601",
        _both(_set("algorithm", {"type": "bc"}), _set("dataset", {"path": "nowhere.json"})),
    ),
    "a score that is never logged": ("S109", _set("eval", {"score": "win_rate"})),
    "an option of turns in a parallel env": ("S109", _option_of_turns),
    "a twin that is not there": ("S515", _set("env.compiled", True)),
    "cnn without a picture": ("S302", _cnn_without_a_picture),
    "a team model on agent rows": (
        "S301",
        _both(
            _set("algorithm", {}),
            _set("model", {"type": "attention"}),
            _set("buffer", {"layout": ["env", "time", "agent"]}),
        ),
    ),
    "a module without a target": ("S110", _set("model", {"critic": {"type": "module"}})),
    "a radius without a position": (
        "S302",
        _both(
            _set("algorithm", {}), _set("model", {"type": "gnn", "radius": 1}), _set("buffer", {})
        ),
    ),
    "a wrapper without a module": ("S109", _set("env.wrappers", [{"target": "Sticky"}])),
    "a learner given the algorithm's setting": (
        "S109",
        _both(_set("algorithm", {"learner": "a.B", "args": {"lr": 1}}), _set("buffer", {})),
    ),
    "a policy for nobody": ("S305", _policy_for_nobody),
    "a script without a target": (
        "S110",
        _set("policies", lambda c: {next(iter(c["agents"])): {"type": "scripted"}}),
    ),
    "a start from a run that is not there": ("S507", _set("init", {"run": "nowhere"})),
    "an empty pool": ("S109", _set("self_play", {"pool": 0})),
    "a metric called return": ("S109", _set("env.metrics", {"return": "sum"})),
    "a metric of nobody": ("S109", _set("env.metrics", {"t": {"reduce": "sum", "of": "all"}})),
    "a side without agents": ("S305", _set("env.sides", {"us": []})),
    "a third way to act": ("S109", _set("eval", {"sample": "sometimes"})),
    "a stage before the one before": (
        "S109",
        _set("env.curriculum", [{"from": 1}, {"from": 0}]),
    ),
    "a task with another algorithm": ("S109", _set("eval", {"tasks": {"x": {"algorithm": {}}}})),
    "a task with another action": ("S308", _task_with_another_action),
    "shaping that ends at once": ("S109", _set("env.shaping", {"t": {"until": 0}})),
    "a range of versions": ("S109", _set("env.requires", {"numpy": ">=2"})),
    "a video every half frame": ("S109", _set("eval", {"video": 0.5})),
    "a warning that there is not": ("S109", _set("ignore_warnings", ["S101"])),
    "a study's run without a method": ("S110", _set("study", {"task": "T"})),
    "code from nowhere": ("S109", _set("code", "newest")),
    "a best without a goal": (
        "S110",
        _both(_set("checkpoint", {"best": True}), _set("eval", {"score": "seconds"})),
    ),
}


def assert_contains(specs, data):
    """The TorchRL spec built for each key is valid, and contains the real tensor."""
    tensors = leaves(data)
    for key, spec in specs.items():
        built = tensor_spec(spec)
        assert built.shape == tensors[key].shape, key
        assert built.is_in(tensors[key]), f"{key} {spec!r} does not contain {tensors[key]}"


def trimmed(spec, sample):
    """A sample of long slices may have lost some of its padding."""
    if spec.names[1:2] != ("time",):
        return spec
    rows, time, *others = spec.batch
    assert sample.shape[1] <= time.size
    return spec.over(rows, replace(time, size=sample.shape[1]), *others)


def accepted_and_run(seed, *, resumes=True, exports=False, opponents=False):
    """A valid config passes, has the shapes that the generator expects, and runs as planned."""
    case = Generator(seed).case()
    case.parts = Variations(seed, case).apply()
    report = checked(case.config)
    assert not report.diagnostics, f"a false alarm:\n{Fault(*report.diagnostics)}"
    plan = report.plan
    sample = plan.specs("sample")
    assert {key: (list(leaf.axes.items()), leaf.dtype) for key, leaf in case.leaves.items()} == {
        key: ([(axis.name, axis.size) for axis in spec.features], spec.dtype)
        for key, spec in sample.items()
        if key.split(".")[0] == "state"
        or (key.split(".")[0] != "next" and key.split(".")[1:2] in (["observation"], *_ADDED))
    }
    run, metrics = run_and_compare(plan)
    unlisted = {group for group, learning in plan.learning.items() if learning.learner}
    assert {name.partition("/")[0] for name in metrics[-1].keys() - metric_names(plan)} <= unlisted
    assert_contains(plan.specs("collector"), run.source.batch)
    for buffer, each in zip(run.source.buffers, plan.buffers, strict=True):
        renormaliser, batch = run.source.renormaliser, run.source.batch
        written = leaves(renormaliser.to_store(batch) if renormaliser else batch)
        held = leaves(buffer.contents()[:, -run.source.batch.shape[1] :])
        assert all(torch.equal(tensor, written[key]) for key, tensor in held.items())
        # A reset moves the statistics, and the policy's earlier frames had older statistics.
        if renormaliser and plan.replay.frames == 1 and not batch["next", "done"][:, -1].any():
            replayed = leaves(renormaliser(buffer.contents()[:, -1])["next"])
            acted_on = leaves(batch[:, -1]["next"])
            torch.testing.assert_close(replayed, {key: acted_on[key] for key in replayed})
            case.parts.append("renormalised replay")
        for drawn in run.source.samplers[each.groups[0]].samples(1):
            indices = [("next", group, "agent_index") for group in each.groups]
            keys = leaves(drawn.exclude(BURN_IN, ("next", BURN_IN), *indices))
            assert_contains({key: trimmed(sample[key], drawn) for key in keys}, drawn)
    if exports:  # which raises unless the file acts as the policy does
        policy, group, rng = run.learners.policy, next(iter(plan.learning)), Random(seed)
        suffix, sample = rng.choice(FORMATS), group in policy.stochastic and rng.random() < 0.5
        exported(policy, group, suffix, sample=sample)
        case.parts.append("an export")
    if resumes or opponents:
        with tempfile.TemporaryDirectory() as name:
            store(case, run, metrics, name)
            if opponents:
                with_opponents(seed, case, run.learners, name)
            if resumes:
                assert_resumes(name, metrics)
    return case


def store(case, run, metrics, name):
    """Fills a folder with what a job would have written."""
    folder, plan = RunFolder(Path(name)), run.learners.plan
    history = [{"seconds": 0, **each} for each in metrics]
    config = Loader(written(case.config)).compose([])
    RunArchive(folder, config, is_new=True).begin(plan, Outcome(), name, None, ())
    JsonlSink(folder.path).open(plan, history)
    state = run.state_dict() | {"metric_lines": len(history), "dataset": None}
    checkpoints.save(folder.checkpoints, metrics[-1]["frames"], state, 2)


def assert_resumes(name, metrics):
    longer = f"collector.total_frames={metrics[-1]['frames'] + 1}"
    with warnings.catch_warnings(action="ignore"):
        assert len(shapewright.resume(name, longer, "eval.episodes=0").metrics) == len(metrics) + 1


def learnt_offline(seed, case):
    """The same env's recorded episodes give the tensors that it gave, and train as planned."""
    rng, config = Random(seed), deepcopy(case.config)
    config["model"].pop("groups", None)
    config["buffer"].pop("burn_in", None)
    live = recorded(config, rng.randint(1, 4))
    actions = [config["specs"][group]["action"] for group in config["agents"]]
    can_value = all(Generator(seed).families(action) for action in actions)
    name = rng.choice(["bc", "crr", "crr", "cql", "cql"] if can_value else ["bc"])
    config["algorithm"] = {"type": name, "share_parameters": rng.random() < 0.5}
    config.pop("checkpoint", None)
    if name != "crr":
        config["model"].pop("critic", None)
    config["dataset"] = {"path": "data.json", "updates": 2, "held_out": rng.choice([0, 0.4])}
    config["dataset"] |= {  # none of these changes how a recording is read
        "ignore_columns": rng.choice([[], ["*"], ["infos"]]),
        "episode_end": rng.choice([None, "terminated", "truncated"]),
        "check_continuity": rng.random() < 0.8,
    }
    config["buffer"].pop("capacity", None)
    if rng.random() < 0.5 and "turn_based" not in config["env"]:
        config["env"] = {"library": "none"}
    report = checked(config)
    assert not report.diagnostics, f"a false alarm:\n{Fault(*report.diagnostics)}"
    run, (metrics,) = run_and_compare(report.plan)
    assert set(metrics) <= set(metric_names(report.plan))
    assert metrics["dataset/steps"] == len(live["next.done"])
    # Online, the statistics are still moving.
    if all(each["type"] != "normalize" for each in config["transforms"]):
        assert_holds(run.source.buffers, live)
    return name


def same_on_a_gpu(case):
    """The pretend device finds no misplaced tensor, and the run learns what it does on the CPU."""
    _, metrics = run_and_compare(plan_of(case.config, "device=cpu"))
    with pretend_cuda(gpus=2):
        _, on_gpu = run_and_compare(plan_of(case.config, "device=cuda:1"))
    assert untimed(on_gpu) == [pytest.approx(each, abs=1e-4) for each in untimed(metrics)]


def same_when_compiled(case, *, for_real):
    """A longer run learns the same with graphs, which are either compiled or only replayed."""
    config = deepcopy(case.config) | {"compile": "auto"}
    config["collector"]["total_frames"] = 8 * config["collector"]["frames_per_batch"]
    plan = plan_of(config, "eval.episodes=0")
    with always_repaid():
        run = trained(plan) if for_real else replayed(plan, "auto")
    reasons = [w.message for w in run.warnings if "shape depends on values" not in w.message]
    assert not reasons, reasons
    assert_learns_as_eager(run, plan, tolerance=1e-3)
    return ["compiled graphs" if for_real else "replayed graphs"] if run.compiled else []


def shared_by_two(case):
    """With its counts doubled, each of two processes runs as planned, and takes the same steps."""
    config = deepcopy(case.config) | {"distributed": {"processes": 2, "timeout": 60}}
    for section, names in {"collector": _COUNTS, "buffer": ("batch_size", "capacity")}.items():
        config[section] |= {n: 2 * config[section][n] for n in names if n in config[section]}
    first, second = in_processes(partial(trained_as_planned, plan_of(config)))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def same_in_arrays(seed):
    """A generated env gives the same batch as one array env as it does as separate envs."""
    config = Generator(seed).case().config
    echo = {"library": "pettingzoo", "target": "toy_envs.Echo", "args": config["env"]["args"]}
    config["env"] = echo | {"groups": {group: f"{group}_*" for group in config["agents"]}}
    batches = [leaves(first_batch(each)) for each in (config, as_arrays(deepcopy(config)))]
    torch.testing.assert_close(*batches, rtol=0, atol=0)


def with_tasks_and_stages(seed, case):
    """With a curriculum, shaping and more tasks, the config passes and logs what was planned."""
    rng, config = Random(f"variants {seed}"), deepcopy(case.config)
    longer = {"args": {"length": config["env"]["args"]["length"] + 1}}
    config["env"]["curriculum"] = [{"from": rng.choice([0, 1]), **longer}]
    config["eval"] = {"episodes": rng.randint(1, 3), "tasks": {"long": {"env": longer}, "same": {}}}
    config["eval"]["video"], config["ignore_warnings"] = rng.choice([True, False, 5]), ["S803"]
    config.pop("checkpoint", None)
    config["env"]["requires"] = {"torch": torch.__version__.partition("+")[0]}
    if config["env"]["target"] == "toy_envs.Echo":
        config["env"]["shaping"] = {"t": {"weight": 0.1, "until": rng.choice([None, 3])}}
    if count := config["agents"][group := next(iter(config["agents"]))]:
        config["agents"][group], config["dims"] = "team", {**config.get("dims", {}), "team": count}
    report = checked(config)
    assert not report.diagnostics, f"a false alarm:\n{Fault(*report.diagnostics)}"
    _, (*_, last) = run_and_compare(report.plan)
    assert last["curriculum/stage"] == 0
    assert {name for name in last if name.startswith("eval/")} <= set(metric_names(report.plan))
    for group in report.plan.learning:
        assert last[f"eval/same/{group}/return"] == last[f"eval/{group}/return"]


def planted_and_refused(name, case):
    """Asserts that the config is refused with this fault. Returns False if it does not apply."""
    code, plant = FAULTS[name]
    config = deepcopy(case.config)
    if plant(config, case) is False:
        return False
    report = checked(config)
    assert code in [each.code for each in report.diagnostics], f"a miss: {name}"
    assert report.plan is None
    return True


def refused(seed, case):
    """The same config with one fault planted. Returns the fault's name."""
    names = Random(seed).sample(list(FAULTS), len(FAULTS))
    return next(name for name in names if planted_and_refused(name, case))


def check_seed(seed):
    """Runs every check that falls to this seed. Returns what they covered, by heading."""
    case = accepted_and_run(
        seed, exports=seed % _EXPORT_EVERY == 1, opponents=seed % _OPPONENTS_EVERY == 1
    )
    fault, parts = refused(seed, case), []
    if seed % _BY_HAND_EVERY == 0:
        assert_agrees(seed // _BY_HAND_EVERY)
        assert_teams_agree(seed // _BY_HAND_EVERY)
        parts.append("a plain loop")
    if seed % _TWIN_EVERY == 0:
        assert_twin_agrees(Random(seed).choice(list(TWINS)), seed, 200)
        parts.append("a twin")
    if seed % _GPU_EVERY == 2:
        same_on_a_gpu(case)
        parts.append("a pretend GPU")
    if seed % _GRAPHS_EVERY == 6:
        parts += same_when_compiled(case, for_real=seed % _COMPILE_EVERY == 6)
    if seed % _SHARED_EVERY == 3:
        shared_by_two(case)
        parts.append("two processes")
    if seed % _ARRAYS_EVERY == 4:
        same_in_arrays(seed)
        parts.append("an array env beside separate envs")
    if seed % _VARIANTS_EVERY == 5:
        with_tasks_and_stages(seed, case)
        parts.append("tasks and a curriculum")
    if seed % _OFFLINE_EVERY == 0:
        parts.append(learnt_offline(seed, case))
    chain = case.config["transforms"] + case.config["buffer"]["transforms"]
    return {
        "transforms run": [transform["type"] for transform in chain],
        "configs run with": [*parts, *_parts_of(case)],
        "faults refused": [fault],
    }


def _parts_of(case):
    algorithm, buffer, env, model = map(case.config.get, ("algorithm", "buffer", "env", "model"))
    parts = [algorithm.get("type", "ppo"), buffer.get("sampler", "uniform"), buffer["storage"]]
    parts += [model["type"], env["library"], *case.parts]
    if algorithm.get("mixer") in ("vdn", "qmix"):
        parts.append(algorithm["mixer"])
    if "turn_based" in env:
        parts.append("turns")
    if buffer.get("n_step", 1) > 1:
        parts.append("n_step")
    return parts


_REPORT_EVERY = 50


def _start_worker(scratch):
    """Gives this process a working directory, and a key for signing runs, of its own."""
    os.chdir(tempfile.mkdtemp(dir=scratch))
    os.environ["XDG_CONFIG_HOME"] = tempfile.mkdtemp(dir=scratch)
    os.environ["SHAPEWRIGHT_CACHE"] = scratch
    torch.set_num_threads(1)
    gc.freeze()


def _coverage_or_none(seed):
    try:
        return check_seed(seed)
    except Exception:
        print(f"seed {seed}:\n{traceback.format_exc(limit=-3)}", flush=True)
        return None


def main(count=2000, first=0):
    """Checks the seeds on all cores. Returns whether any has failed."""
    # The slowest seeds come first, so that no core is left with one of them at the end.
    seeds = sorted(range(first, first + count), key=lambda s: (s % _GRAPHS_EVERY != 6, -s))
    failed, covered = [], defaultdict(Counter)
    spawn = get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(machine.cores(), spawn, _start_worker, [scratch]) as pool,
    ):
        results = pool.map(_coverage_or_none, seeds)
        for done, (seed, coverage) in enumerate(zip(seeds, results, strict=True), 1):
            if done % _REPORT_EVERY == 0:
                print(f"{done} of {count} seeds are checked", flush=True)
            if coverage is None:
                failed.append(seed)
                continue
            for heading, names in coverage.items():
                covered[heading].update(names)
    for heading, counts in covered.items():
        print(f"{heading}: {dict(counts.most_common())}")
    print(
        f"{count - len(failed)} of {count} seeds are sound" + (f"; not {failed}" if failed else "")
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
