"""Short ways to write, check and train an experiment."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import yaml

import shapewright
from shapewright.shapes.keys import group_of
from shapewright.tracking import Sink

ROOT = Path(__file__).parents[2]


def written(content, name="exp.yaml"):
    """Saves YAML text, bytes, or a mapping in the working directory."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = yaml.safe_dump(content, sort_keys=False)
    path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip().encode())
    return path


def box(*shape, **options):
    return {"kind": "continuous", "shape": list(shape), **options}


def discrete(n, **options):
    return {"kind": "categorical", "n": n, **options}


def experiment(target, specs, *, agents=2, args=None, envs=2, steps=5, **sections):
    """One group, `team`, in an env of `toy_envs`."""
    state = {"state": specs["state"]} if "state" in specs else {}
    return {
        "agents": {"team": agents},
        "env": {"library": "pettingzoo", "target": f"toy_envs.{target}", "args": args or {}},
        "specs": {"team": {k: v for k, v in specs.items() if k != "state"}, **state},
        "collector": {
            "num_envs": envs,
            "frames_per_batch": envs * steps,
            "total_frames": envs * steps,
        },
        "eval": {"episodes": 0},
        "logger": {"mode": "disabled"},
        **sections,
    }


def clock(*, agents=2, envs=2, steps=5, sections=None, **args):
    specs = {"observation": box(3), "action": discrete(5)}
    args = {"agents": agents, **args}
    return experiment(
        "Clock", specs, agents=agents, args=args, envs=envs, steps=steps, **sections or {}
    )


def paused(at):
    """A clock that waits at that step until the file `pause` is removed."""
    Path("pause").touch()
    config = clock(at=at)
    config["env"]["target"] = "toy_envs.Paused"
    return config


def echo(specs, *, agents=2, **options):
    """An env that emits whatever is declared. Shapes name their axes as `{name: size}`."""
    groups = {"team": {"agents": agents, **{k: v for k, v in specs.items() if k != "state"}}}
    args = {"groups": groups, "state": specs.get("state")}
    return experiment("Echo", specs, agents=agents, args=args, **options)


def two_groups(red_action, blue_action, **options):
    """Two `reds` and one of `blues`, which see unlike observations."""
    specs = {
        "reds": {"observation": box(3), "action": red_action},
        "blues": {"observation": discrete(4), "action": blue_action},
    }
    agents, config = {"reds": 2, "blues": 1}, echo({}, **options)
    config["env"]["args"]["groups"] = {g: {"agents": n, **specs[g]} for g, n in agents.items()}
    config["env"]["groups"] = {group: f"{group}_*" for group in agents}
    return config | {"agents": agents, "specs": specs}


def checked(content=None, *overrides):
    return shapewright.check(*([] if content is None else [written(content)]), *overrides)


def plan_of(content=None, *overrides):
    report = checked(content, *overrides)
    assert report.ok, shapewright.Fault(*report.diagnostics)
    return report.plan


def only(report):
    """The one diagnostic of a report or a Fault."""
    assert len(report.diagnostics) == 1, shapewright.Fault(*report.diagnostics)
    return report.diagnostics[0]


class Recorder(Sink):
    rows = ()

    def trace(self, comparisons):
        self.rows = comparisons


def training(content=None, *overrides):
    from shapewright.learning.trainer import Trainer

    return Trainer(plan_of(content, *overrides), Sink())


def first_batch(content=None, *overrides):
    with training(content, *overrides) as run:
        return run.source.collector.collect()


def run_and_compare(plan, *, may_idle=False, **options):
    """Trains, and demands that every key of every stage was seen, and was as predicted.

    With `may_idle`, a group need not have been sampled if it has had no seat in so short a run.
    """
    from shapewright.learning.trainer import Trainer

    recorder = Recorder()
    with Trainer(plan, recorder, **options) as run:
        metrics, idle = [], set(plan.learning if may_idle else ())
        for each in run.train():
            metrics.append(each)
            idle = {group for group in idle if not run.source.batch[group, "mask"].any()}
    observed = {(row.stage, row.key): (row.observed, row.observed_dtype) for row in recorder.rows}
    assert observed == {
        (stage.name, key): (spec.shape, spec.dtype)
        for stage in plan.stages
        for key, spec in stage.keys.items()
        if group_of(key) not in idle or (stage.name, key) in observed
    }
    return run, metrics


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def wandb_ids(folder):
    """Not from the names of W&B's folders, which get a suffix if two are made in one second."""
    return {file.stem.removeprefix("run-") for file in Path(folder).rglob("run-*.wandb")}


def untimed(metrics):
    """What a seed decides."""
    timed = ("seconds", "collect/fps", "time/")
    return [{k: v for k, v in each.items() if not k.startswith(timed)} for each in metrics]


def in_a_new_process(*words, env=None):
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), **(env or {})}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
