"""Reads a study's file into its pairs of a task and a method."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

from shapewright.checker.findings import Findings
from shapewright.checker.study import TASK_KEYS, Tuning, check_design
from shapewright.config import Config, Loader
from shapewright.config.document import Document
from shapewright.config.merging import Written, children, leaves, select
from shapewright.config.overrides import as_document, as_literal, origin_of, parse
from shapewright.config.resolving import Resolved
from shapewright.config.study_entries import BAD_STUDY, SELECTORS, STUDY, is_study
from shapewright.config.sweeps import samples
from shapewright.diagnostics import Diagnostic, Fault, Origin
from shapewright.diagnostics.wording import abridged, changes
from shapewright.plan import Plan
from shapewright.preflight.direction import direction_of, unknown_direction
from shapewright.shapes.keys import under

_OVERRIDABLE = (f"{STUDY}.seeds", f"{STUDY}.tune")
_FRAMES = "collector.total_frames"


class Pair(NamedTuple):
    """A task and a method, with the overrides that give their config."""

    task: str
    method: str
    overrides: list[str]
    tuning: Tuning | None


def is_whole_study(loader: Loader, overrides: Sequence[str]) -> bool:
    """Returns whether the file is a study, and the overrides do not pick one of its runs."""
    return is_study(loader.document) and not any(
        parse(o).key_or_group in SELECTORS for o in overrides
    )


class StudyFile:
    """A study's file with the command line's overrides. Raises a Fault if its section is wrong."""

    def __init__(self, loader: Loader, overrides: Sequence[str]) -> None:
        own = [text for text in overrides if under(parse(text).key_or_group, STUDY)]
        self.loader, self.overrides = loader, [text for text in overrides if text not in own]
        """The overrides that apply to every run."""
        self._config = _section_config(loader.document, own)
        findings = Findings(self._config)
        design = check_design(findings)
        for origin in _seed_origins(loader.document, self.overrides):
            message = "a study's runs get their seeds from `study.seeds`"
            findings.diagnostics.append(
                BAD_STUDY(message, help="remove this `seed`", origin=origin)
            )
        if design is None or findings.failed:
            raise Fault(*findings.diagnostics)
        self.design, self.warnings = design, tuple(findings.diagnostics)
        self.pairs = [
            Pair(
                task,
                method,
                [
                    *self.overrides,
                    f"study.task={as_literal(task)}",
                    f"study.method={as_literal(method)}",
                ],
                tuning,
            )
            for task, (method, tuning) in product(design.tasks, design.methods.items())
        ]

    def points(self, pair: Pair) -> Iterator[list[str]]:
        """Yields the overrides with which to check a pair: each seed that the config reads, and
        both ends of each tuned range. Raises a Fault if it cannot be composed."""
        config = self.loader.compose([*pair.overrides, "seed=0"])
        reads_seed = any(
            "seed" in config.sources(key) for key in config.written.tree if key != "seed"
        )
        seeds = (*self.design.seeds, *(pair.tuning.seeds if pair.tuning else ()))
        for seed in seeds if reads_seed else seeds[:1]:
            yield [*pair.overrides, f"seed={seed}"]
        if pair.tuning:
            for settings in samples(self.loader, list(pair.tuning.space.values())):
                yield [*pair.overrides, *settings, f"seed={pair.tuning.seeds[0]}"]
            self.direction(pair)

    def fairness_warnings(self, task: str, plans: Mapping[str, Plan]) -> Iterator[Diagnostic]:
        """Warns if a task's methods, whose `plans` these are, are not compared on equal terms."""
        yield from self._task_warnings(task, plans)
        online = {method: plan for method, plan in plans.items() if not plan.dataset}
        frames = {m: plan.config["collector"].get("total_frames", 0) for m, plan in online.items()}
        yield from self._budget_warnings(task, frames)

    def _task_warnings(self, task: str, plans: Mapping[str, Plan]) -> Iterator[Diagnostic]:
        settings = {
            method: {k: v for k, v in leaves(plan.config) if any(under(k, t) for t in TASK_KEYS)}
            for method, plan in plans.items()
        }
        for first, second in pairwise(settings):
            if notes := changes(settings[first], settings[second]):
                message = f"`{first}` and `{second}` are scored in different envs in `{task}`"
                fix = "set the env in the task, or use `env.shaping` or a transform in the method"
                origin = self.loader.document.origins.get(f"{STUDY}.methods.{second}")
                problem = BAD_STUDY(message, notes=abridged(notes, 4), help=fix, origin=origin)
                yield problem.as_warning()
                return

    def _budget_warnings(self, task: str, frames: Mapping[str, int]) -> Iterator[Diagnostic]:
        """Warns if presets give a task's methods different `frames`, unless the file says so."""
        own = self.loader.document.origins
        unstated = [m for m in frames if f"{STUDY}.methods.{m}.{_FRAMES}" not in own]
        if unstated and len(set(frames.values())) > 1:
            notes = abridged([f"`{method}` gets {count:,}" for method, count in frames.items()], 4)
            message, fix = (
                f"the methods get different numbers of frames in `{task}`",
                f"set `{_FRAMES}` for the study, or for each method",
            )
            origin = own.get(f"{STUDY}.tasks.{task}")
            yield BAD_STUDY(message, notes=notes, help=fix, origin=origin).as_warning()

    def direction(self, pair: Pair) -> str:
        """Returns whether tuning should `maximize` or `minimize` a pair's score."""
        config = self.loader.compose([*pair.overrides, "seed=0"])
        if direction := direction_of(config):
            return direction
        raise unknown_direction([config], "set `eval.goal` to `max` or `min`")

    def located(self, diagnostic: Diagnostic, pair: Pair) -> Diagnostic:
        """Points a diagnostic about a trial's value at that key's line in the search space."""
        if pair.tuning and diagnostic.origin and not diagnostic.origin.file:
            for key, sweep in pair.tuning.space.items():
                if diagnostic.origin.text.partition("=")[0] == sweep.partition("=")[0]:
                    return replace(diagnostic, origin=self._config.origin(key))
        return diagnostic


def _section_config(document: Document, overrides: Sequence[str]) -> Config:
    """Returns a config with only the `study` section. Its `${...}` belong to the runs' configs."""
    written = Written()
    written.merge(Document({STUDY: document.values[STUDY]}, document.origins))
    written = written.next_layer()
    for text in overrides:
        override = parse(text)
        if override.is_sweep_override() or not any(
            under(override.key_or_group, key) for key in _OVERRIDABLE
        ):
            message = "the command line can give `study.seeds` and `study.tune` one value each"
            fix = "write a list as `[0,1,2]`, and change tasks and methods in the file"
            raise Fault(BAD_STUDY(message, help=fix, origin=origin_of(text)))
        if override.is_delete():
            written.delete(override.key_or_group, origin_of(text))
        else:
            written.merge(as_document(override, written.tree))
    return Config(written, Resolved(written.tree, written.tree))


def _seed_origins(document: Document, overrides: Sequence[str]) -> Iterator[Origin]:
    """Yields each place where a study sets `seed` itself."""
    keys = ["seed"]
    for section in SELECTORS.values():
        names = [name for name, _ in children(select(document.values, f"{STUDY}.{section}"))]
        keys += [f"{STUDY}.{section}.{name}.seed" for name in names]
    yield from (document.origins[key] for key in keys if key in document.origins)
    yield from (origin_of(text) for text in overrides if parse(text).key_or_group == "seed")
