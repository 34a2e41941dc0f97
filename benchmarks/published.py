"""Runs the published studies, stores their curves in `results/`, and compares them with the papers.

The runs are kept in `--out`, so a second call continues where the first has stopped. It also draws
all stored curves for docs/published.md.
"""

import json
from argparse import ArgumentParser
from contextlib import nullcontext
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from _mpe import old_physics
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import shapewright
from shapewright.reporting.files import RunFiles
from shapewright.reporting.runs import Run, find_runs
from shapewright.reporting.statistics import estimate
from shapewright.tracking.run_files import METRICS, OUTCOME, PLAN, STUDY

_RESULTS = Path(__file__).parents[1] / "results"
_FIGURE = Path(__file__).parents[1] / "docs/media/published.png"
_COLOURS, _COLUMNS = ("#0072b2", "#e69f00", "#009e73"), 4
_KEPT_METRICS, _KEPT_LINES = ("frames", "seconds", "/return", "/win_rate", "eval/sampled"), 100


class Published(NamedTuple):
    """A published score, and the lowest score of ours that counts as reproducing it."""

    study: str
    task: str
    method: str
    score: float
    target: float
    agents: int = 1
    """The factor from our mean over the agents to a published sum over the team."""
    frames: int | None = None
    """The frames at which the score is taken. By default it is the end of the run."""
    is_best: bool = False
    """Whether the paper reports its best evaluation, chosen by the mean over the seeds."""


_COOP, _SPEAKER = "8x8-2p-2f-coop", "Speaker and Listener"
ROWS = [
    Published("overcooked", "Cramped Room", "IPPO", 240, 230),
    Published("overcooked", "Asymmetric Advantages", "IPPO", 490, 450),
    Published("overcooked", "Coordination Ring", "IPPO", 287, 260),
    Published("overcooked_cnn", "Coordination Ring", "IPPO", 287, 260),
    Published("smax", "2s3z", "IPPO", 0.97, 0.9),
    Published("foraging_mappo", _COOP, "MAPPO", 1.0, 0.95, 2, is_best=True),
    Published("foraging_mappo", "10x10-3p-3f", "MAPPO", 0.99, 0.94, 3, is_best=True),
    Published("foraging_mappo", "15x15-4p-3f", "MAPPO", 0.96, 0.91, 4, is_best=True),
    Published("foraging_q", _COOP, "QMIX", 0.48, 0.43, 2, is_best=True),
    Published("foraging_q", _COOP, "QMIX with TD(λ)", 1.0, 0.95, 2, is_best=True),
    Published("foraging_q", _COOP, "QPLEX", 1.0, 0.95, 2, is_best=True),
    Published("rware", "tiny-4ag", "MAPPO", 42, 38, 4),
    Published("epymarl_foraging", f"2s-{_COOP}", "QMIX", 1.0, 0.9, 2, is_best=True),
    # The scores in MPE are converted to today's envs, as docs/published.md explains.
    Published("harl_speaker", _SPEAKER, "MAPPO", -8.5, -9.5),
    Published("harl_speaker", _SPEAKER, "HAPPO", -7.0, -8.0),
    Published("harl_speaker_continuous", _SPEAKER, "MADDPG", -6.5, -7.5),
    Published("harl_spread", "Spread", "MAPPO", -16.8, -17.8, frames=1_000_000),
    Published("harl_spread", "Spread", "MAPPO", -13.8, -14.8, frames=2_000_000),
    Published("harl_spread", "Spread", "MAPPO", -7.5, -8.5),
    Published("epymarl_spread", "Spread", "QMIX", -8.6, -9.6, is_best=True),
    Published("epymarl_spread", "Spread", "VDN", -9.3, -10.3, is_best=True),
    Published("epymarl_spread", "Spread", "IQL", -9.6, -10.6, is_best=True),
]


def _store(study: Path, results: Path) -> None:
    """Copies the little that a report needs of each finished run: no weights, and few lines."""
    for run in find_runs(study):
        if not (run.is_finished and run.plan):
            continue
        (folder := results / run.name).mkdir(parents=True, exist_ok=True)
        stages = tuple(stage for stage in run.plan.stages if stage.name == "env")
        slim = {"stages": stages, "learning": dict.fromkeys(run.plan.learning)}
        slim["evaluation"] = {key: run.plan.evaluation[key] for key in ("score", "goal", "sample")}
        (folder / PLAN).write_text(run.plan.model_copy(update=slim).model_dump_json() + "\n")
        (folder / OUTCOME).write_text(json.dumps({"status": "finished", "overrides": []}) + "\n")
        lines = RunFiles(study / run.name).metrics
        played = [line for line in lines if any(name.endswith("/return") for name in line)]
        kept = [
            {name: round(value, 4) for name, value in line.items() if name.endswith(_KEPT_METRICS)}
            for index, line in enumerate(played)
            if index % max(1, len(played) // _KEPT_LINES) == 0 or "time/eval" in line
        ]
        (folder / METRICS).write_text("".join(json.dumps(line) + "\n" for line in kept))
        record = json.loads((study / STUDY).read_bytes()) | {"file": f"{study.name}.yaml"}
        (results / STUDY).write_text(json.dumps(record, indent=1) + "\n")


def _evaluations(run: Run, row: Published) -> dict[float, float]:
    assert run.plan is not None
    score = run.plan.evaluation["score"]
    names = [score] if score else [f"eval/{group}/return" for group in run.plan.groups]
    return {
        line["frames"]: row.agents * fmean(line[name] for name in names)
        for line in run.lines
        if names[0] in line and line["frames"] <= (row.frames or line["frames"])
    }


def _stored_runs(row: Published, results: Path) -> list[Run]:
    return [
        run
        for run in (find_runs(results / row.study) if (results / row.study).is_dir() else ())
        if run.place and (run.place.pair.task, run.place.pair.method) == (row.task, row.method)
    ]


def _compare(row: Published, results: Path) -> bool:
    """Prints a row of the results page. Returns whether our score reaches the target."""
    runs = _stored_runs(row, results)
    if not runs:
        print(f"| {row.task} | {row.method} | | {row.score:g} | no stored run | | |")
        return False
    curves = [_evaluations(run, row) for run in runs]
    means = {frames: fmean(curve[frames] for curve in curves) for frames in curves[0]}
    frames = max(means, key=means.__getitem__) if row.is_best else max(means)
    scores = [curve[frames] for curve in curves]
    _, low, high = estimate(scores)
    ours = f"{means[frames]:.3g}" + ("" if low is None else f" [{low:.3g}, {high:.3g}]")
    minutes = fmean(run.lines[-1]["seconds"] for run in runs) / 60
    is_reached = means[frames] >= row.target
    cells = row.task, row.method, f"{max(means):,.0f}", f"{row.score:g}", ours, len(runs)
    print("|", *(f"{cell} |" for cell in cells), f"{minutes:.0f} |", "" if is_reached else "SHORT")
    return is_reached


def _draw() -> None:
    """Draws each task's evaluations, with the seeds' range, and the published scores as dashes."""
    panels: dict[tuple[str, str], list[tuple[Published, list[Run]]]] = {}
    for row in ROWS:
        if row.frames is None and (runs := _stored_runs(row, _RESULTS)):
            panels.setdefault((row.study, row.task), []).append((row, runs))
    height = ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(3 * _COLUMNS, 2.4 * height), layout="constrained")
    for place, ((study, task), methods) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(height, _COLUMNS, place)
        for (row, runs), colour in zip(methods, _COLOURS, strict=False):
            curves = [_evaluations(run, row) for run in runs]
            frames, scores = list(curves[0]), np.array([[*curve.values()] for curve in curves])
            axes.plot(frames, scores.mean(0), color=colour, label=row.method)
            axes.fill_between(frames, scores.min(0), scores.max(0), color=colour, alpha=0.2, lw=0)
            axes.axhline(row.score, color=colour, linestyle="--", linewidth=1)
        axes.set_title(f"{study}: {task}", fontsize=9)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="lower right", fontsize=8, frameon=False)
    figure.supxlabel("frames", fontsize=9)
    figure.savefig(_FIGURE, dpi=100)


if __name__ == "__main__":
    known = list(dict.fromkeys(row.study for row in ROWS))
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="STUDY or key=value", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("outputs/published"))
    parser.add_argument("--stored", action="store_true", help="compare, and train nothing")
    parser.add_argument("--old-physics", action="store_true", help="MPE's, as the papers had it")
    args = parser.parse_args()
    studies = [word for word in args.words if "=" not in word] or known
    overrides = [word for word in args.words if "=" in word]
    if unknown := [name for name in studies if name not in known]:
        parser.error(f"`{unknown[0]}` is none of {', '.join(known)}")
    out, results = args.out, _RESULTS
    if args.old_physics:  # which is patched into this process alone
        out, results = out / "old_physics", out / "old_physics_results"
        overrides.append("hydra/launcher=basic")
    for name in [] if args.stored else studies:
        with old_physics() if args.old_physics else nullcontext():
            shapewright.study(f"published/{name}", "logger=none", *overrides, out=out / name)
        _store(out / name, results / name)
    reached = [_compare(row, results) for row in ROWS if row.study in studies]
    if not args.old_physics:
        _draw()
    raise SystemExit(not all(reached))
