import csv
import json
from pathlib import Path

import pytest


def _stage(name):
    spec = {
        "batch": [{"name": "env", "size": 3}, {"name": "agent", "size": 3}],
        "features": [{"name": "feature", "size": 4}],
        "dtype": "float32",
    }
    return {"name": name, "about": "", "keys": {"team.action": spec, "team.observation": spec}}


@pytest.fixture
def job():
    """Writes a job's folder under `runs`, with 10 frames to an iteration.

    A line of `metrics` is a mapping, a training return, or None if no episode ended.
    `observed` replaces parts of the trace's line for the sampled action.
    """

    def write(name, overrides="", metrics=(1, 2), *, status="finished", error=None, **parts):
        folder = Path("runs", str(name))
        folder.mkdir(parents=True)
        words = overrides.split() if isinstance(overrides, str) else overrides
        if status:
            outcome = {"format_version": 1, "status": status, "overrides": words, "error": error}
            (folder / "outcome.json").write_text(json.dumps(outcome))
        else:
            (folder / ".hydra").mkdir()
            (folder / ".hydra/overrides.yaml").write_text(json.dumps(words))
        if metrics is None:
            return folder
        seed = next((int(word[5:]) for word in words if word.startswith("seed=")), 0)
        stages = parts.get("stages", ["env", "collector", "sample"])
        plan = {
            "config": {"seed": seed, **parts.get("config", {})},
            "seed": seed,
            "iterations": parts.get("iterations", len(metrics)),
            "frames_per_batch": 10,
            "learning": {parts.get("group", "team"): {}},
            "stages": [_stage(stage) for stage in stages],
            **{name: parts[name] for name in ("defaults", "evaluation") if name in parts},
        }
        if "provenance" in parts:
            (folder / "provenance.json").write_text(json.dumps(parts["provenance"]))
        (folder / "plan.json").write_text(json.dumps(plan))
        rows = [
            m if isinstance(m, dict) else {} if m is None else {"team/return": m} for m in metrics
        ]
        _write_lines(
            folder / "metrics.jsonl", [{"frames": 10 * n, **row} for n, row in enumerate(rows, 1)]
        )
        same = {"axes": ["env", "agent", "feature"], "predicted": [3, 3, 4], "observed": [3, 3, 4]}
        same |= {"predicted_dtype": "float32", "observed_dtype": "float32", "ok": True}
        keys = ("team.observation", "team.action")
        trace = [{"stage": stage, "key": key, **same} for stage in stages for key in keys]
        if "observed" in parts:
            trace[-1] |= {**parts["observed"], "ok": False}
        _write_lines(folder / "trace.jsonl", trace)
        return folder

    return write


def _write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def scores(cli):
    """Reports on `runs`, and gives the named columns of `scores.csv`."""

    def read(*columns):
        status, printed = cli("report", "runs")
        assert status == 0, printed
        with Path("runs/scores.csv").open(encoding="utf-8", newline="") as file:
            return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]

    return read
