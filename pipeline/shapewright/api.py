"""The Python interface. An experiment is a YAML file, or a dict with the same content.

Pass `trust=True` to let a run from another machine or user execute the code that it names.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from shapewright.config import Loader
from shapewright.config.snapshot import name_of
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.matches.play import Match, MatchArgument, MatchOptions, play_match
from shapewright.plan import Goal
from shapewright.preflight.checking import Argument, Report, check_all, split
from shapewright.preflight.probing import Probed, expand_shorthand, probe_env
from shapewright.preflight.subjects import subjects
from shapewright.runs.exporting import Exported, export_policy
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import runtime_imported
from shapewright.runs.job import Callback, Hooks
from shapewright.runs.launch import resume_run, start_run
from shapewright.runs.result import Result
from shapewright.runs.saved_evaluations import SavedEvaluation, evaluation_settings
from shapewright.runs.trained import PolicySource
from shapewright.runs.trust import trusting
from shapewright.studies.study import Study
from shapewright.sweeps.status import Status, StatusReader

if TYPE_CHECKING:
    from tensordict import TensorDictBase

    from shapewright.acting.external import TrainedPolicy
    from shapewright.reporting.writing import Written


def check(
    *arguments: Argument, config_dir: str | Path | None = None, build: bool = False
) -> Report:
    """Checks experiments, folders of them, overrides and sweeps, like `shapewright check`.

    With `build`, also imports the user's code and runs the networks once.
    """
    paths, overrides = split(arguments)
    return check_all(subjects(paths, overrides, _path(config_dir)), build=build)


def run(
    *arguments: Argument,
    config_dir: str | Path | None = None,
    callback: Callback | None = None,
    trust: bool = False,
) -> Result:
    """Checks and trains one config, given as an experiment, overrides, or both.

    `callback` gets each iteration's metrics, and returns true to save the run and stop.
    Raises a Fault for an error in the config or the env. Warnings go to Python's `warnings`.
    """
    file, overrides = _one_experiment(arguments)
    with trusting(trust):
        return start_run(Loader(file, _path(config_dir)), overrides, Hooks(_warn, (), callback))


def resume(
    folder: str | Path, *overrides: str, callback: Callback | None = None, trust: bool = False
) -> Result:
    """Resumes a run from its last complete checkpoint."""
    with trusting(trust):
        return resume_run(RunFolder(Path(folder).absolute()), overrides, Hooks(_warn, (), callback))


def load(path: str | Path, *overrides: str, trust: bool = False) -> "TrainedPolicy":
    """Returns the trained policy from a run's folder or a checkpoint file."""
    with _opened(path, overrides, trust) as source:
        from shapewright.acting.external import TrainedPolicy

        learners = source.learners(1)
        return TrainedPolicy(learners.policy, source.opponents().assignment(), learners.trace)


def evaluate(
    path: str | Path,
    *overrides: str,
    episodes: int | None = None,
    sample: bool | None = None,
    save: str | None = None,
    trust: bool = False,
) -> dict[str, float]:
    """Plays episodes with a run or checkpoint, and returns metrics such as `eval/GROUP/return`.

    `sample` is True for sampled actions and False for greedy ones. Defaults come from the run.
    `save` is a name under which to store the result in the run, for `report`.
    """
    if episodes is not None and episodes < 1:
        raise ValueError(f"`episodes` is {episodes}, but should be at least 1")
    with _opened(path, overrides, trust) as source:
        settings = evaluation_settings(overrides, episodes, sample)
        saved = SavedEvaluation(source, save, Path(path), settings) if save else None
        metrics = source.evaluation(episodes, sample=sample)[1]
        if saved:
            saved.write(metrics)
        return metrics


def rollout(
    path: str | Path,
    *overrides: str,
    episodes: int = 1,
    sample: bool | None = None,
    trust: bool = False,
) -> list["TensorDictBase"]:
    """Plays episodes as `evaluate` does. Returns a `[time]` TensorDict with each one's steps.

    The keys are those of a collected batch, so observations and rewards have had the transforms.
    """
    if episodes < 1:
        raise ValueError(f"`episodes` is {episodes}, but should be at least 1")
    with _opened(path, overrides, trust) as source:
        return source.episodes(episodes, sample=sample)


def match(
    *arguments: MatchArgument,
    episodes: int = 100,
    snapshots: int | None = None,
    greedy: bool = False,
    out: str | Path | None = None,
    allow_other_wrappers: bool = False,
    trust: bool = False,
) -> Match:
    """Plays runs, checkpoints, `random` and scripts against each other, and writes a CSV file.

    `snapshots` is how many policies to take from each run, spread over its training.
    """
    if min(episodes, 1 if snapshots is None else snapshots) < 1:
        raise ValueError("`episodes` and `snapshots` should be at least 1")
    options = MatchOptions(episodes, snapshots, greedy, _path(out), allow_other_wrappers)
    with trusting(trust):
        return play_match(arguments, options, _warn)


def export(
    path: str | Path,
    out: str | Path | None = None,
    *overrides: str,
    group: str | None = None,
    sample: bool | None = None,
    trust: bool = False,
) -> Exported:
    """Writes a group's policy as `.onnx` or `.pt2`. `sample`: True samples, False is greedy."""
    with _opened(path, overrides, trust) as source:
        return export_policy(source, _path(out), group, sample=sample)


def probe(
    *arguments: Argument | Callable[..., object],
    library: str | None = None,
    vary: Sequence[str] = (),
    config_dir: str | Path | None = None,
) -> Probed:
    """Runs an env, and returns YAML with its agents and specs, or how it differs from its config.

    Pass a config, or an env's id or factory followed by its arguments as `name=value`.
    `vary` names integer arguments to change, in order to find how sizes depend on them.
    """
    named = [name_of(item) if callable(item) else item for item in arguments]
    words = [item for item in named if isinstance(item, str)]
    file, overrides = _one_experiment(expand_shorthand(words) if words == named else named)
    return probe_env(Loader(file, _path(config_dir)), overrides, library, _names(vary))


def report(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    metrics: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    score: str | None = None,
    goal: Goal | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    width: Literal["column", "page"] | None = None,
    baselines: Sequence[str | Path] = (),
) -> "Written":
    """Writes a page, figures and tables of a folder's runs, like `shapewright report`.

    `metrics` adds figures, and `names` maps old labels to new. `score` and `goal` choose the main
    metric. `ranges` has the scores that count as 0 and 1, by task. `baselines` are other
    folders of runs, or `published/NAME`, to show beside these in the tasks that they share.
    """
    with runtime_imported():
        from shapewright.reporting.writing import ReportOptions, write_report

    others = [Path(baselines)] if isinstance(baselines, str | Path) else [*map(Path, baselines)]
    options = ReportOptions(_names(metrics), names or {}, score, goal, ranges or {}, width, others)
    return write_report(Path(folder), Path(out or folder), options)


def study(
    *arguments: Argument, out: str | Path, config_dir: str | Path | None = None, trust: bool = False
) -> Status:
    """Tunes and trains a study, like `shapewright study`. Returns the state of its jobs.

    It writes no report: call `report(out)` for that.
    """
    file, overrides = _one_experiment(arguments)
    with trusting(trust):
        jobs = Study(Loader(file, _path(config_dir)), overrides, Path(out), _warn)
        jobs.run(_finish_job)
    if jobs.stopped_by:
        raise KeyboardInterrupt
    return StatusReader(jobs.folder).read(is_launching=False)


def _finish_job(folder: RunFolder, overrides: Sequence[str], is_quiet: bool) -> Result:
    return resume_run(folder, overrides, Hooks(_warn))


@contextmanager
def _opened(path: str | Path, overrides: Sequence[str], trust: bool) -> Iterator[PolicySource]:
    if wrong := [item for item in overrides if not isinstance(item, str)]:
        raise TypeError(f"{wrong[0]!r} is not an override: pass other arguments by their name")
    with trusting(trust):
        source = PolicySource.trained(Path(path), overrides, _warn)
        with source.config.locating():
            yield source


def _one_experiment(arguments: Sequence[Argument]) -> tuple[Path | None, list[str]]:
    paths, overrides = split(arguments)
    if len(paths) > 1:
        raise ValueError(f"a run takes one experiment file, not {len(paths)}; a dict counts as one")
    return paths[0] if paths else None, overrides


def _path(name: str | Path | None) -> Path | None:
    return Path(name) if name else None


def _names(names: Sequence[str]) -> Sequence[str]:
    """Wraps a single string, which would otherwise be iterated by character."""
    return [names] if isinstance(names, str) else names


def _warn(diagnostic: Diagnostic) -> None:
    warnings.warn(str(Fault(diagnostic)), stacklevel=3)
