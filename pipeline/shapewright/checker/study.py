"""Reads and checks the `study` section: its tasks, methods, seeds and tuning."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_options
from shapewright.component import Options
from shapewright.config.document import MAX_POINTS, TOO_LARGE
from shapewright.config.merging import MISSING, leaves
from shapewright.config.overrides import as_literal, parse
from shapewright.config.study_entries import BAD_STUDY, NOT_ONE_RUN, STUDY
from shapewright.diagnostics import Fault, listing
from shapewright.shapes.keys import under

_Seeds = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], Field(min_length=1)]
_Entries = Annotated[dict[str, dict[str, Any] | None], Field(min_length=1)]
_LONGEST_NAME = 60
TASK_KEYS = ("env.id", "env.target", "env.args", "agents")
"""The keys that decide which problem a run solves."""
_NEVER_TUNED = ("seed", "eval.seed", "hydra", STUDY)


class TuneSection(Options):
    """The section `study.tune`. A method's own `tune` replaces any of these options."""

    seeds: _Seeds = (1000, 1001)
    """The seeds of each trial, whose score is the mean over them. None may be a final seed."""
    trials: Annotated[int, Field(ge=1, le=1000)] = 12
    """How many settings are tried for each pair of a task and a method."""
    space: dict[str, Any] = Field(default={})
    """The keys to tune. Each has a list, or Hydra's `interval`, `range` or `choice` as text."""


class StudySection(Options):
    """The `study` section: every method is trained on every task, with every seed."""

    tasks: _Entries
    """Each task's name and config keys. `range: [LOW, HIGH]` gives the scores that count as 0 and
    1 when tasks are compared."""
    methods: _Entries
    """Each method's name and config keys. It may have its own `tune`, or `tune: null` for none."""
    seeds: _Seeds = (0, 1, 2, 3, 4)
    """The seeds of the runs that are reported."""
    tune: dict[str, Any] | None = None
    """How each pair's settings are searched before its final runs."""


class RunLabels(Options):
    """The `study` section of one run's config, which says where in the study the run belongs."""

    task: str
    method: str
    digest: str | None = None


@dataclass(frozen=True)
class Tuning:
    """How one method is tuned."""

    seeds: tuple[int, ...]
    trials: int
    space: dict[str, str]
    """A sweep override, such as `algorithm.lr=interval(0,1)`, by the config key that holds it."""


@dataclass(frozen=True)
class Design:
    """A checked study's tasks, methods and seeds, in the file's order."""

    tasks: dict[str, tuple[float, float] | None]
    """Each task's range of scores, if it states one."""
    methods: dict[str, Tuning | None]
    seeds: tuple[int, ...]


def check_study_labels(findings: Findings) -> None:
    """Checks the `study` section of a config that is to be trained as one run."""
    if findings.config.value(STUDY) == {}:
        findings.add(NOT_ONE_RUN)
    elif findings.is_set(STUDY):
        read_options(findings, RunLabels, STUDY)


def check_design(findings: Findings) -> Design | None:
    """Reads the `study` section of a study's file. Returns None if it has an error."""
    section = read_options(findings, StudySection, STUDY)
    if section is None or findings.failed:
        return None
    _check_names(findings, "tasks", list(section.tasks))
    _check_names(findings, "methods", list(section.methods))
    _check_seeds(findings, f"{STUDY}.seeds", section.seeds, ())
    shared = (
        read_options(findings, TuneSection, f"{STUDY}.tune") if section.tune is not None else None
    )
    design = Design(
        {name: _range(findings, f"{STUDY}.tasks.{name}.range") for name in section.tasks},
        {name: _tuning(findings, section, name, shared) for name in section.methods},
        section.seeds,
    )
    _check_budgets(findings, design, section)
    per_task = sum(
        len(design.seeds) + (t.trials * len(t.seeds) if t else 0) for t in design.methods.values()
    )
    if (runs := per_task * len(design.tasks)) > MAX_POINTS:
        message = f"this study has {runs:,} runs, and the limit is {MAX_POINTS:,}"
        findings.add(TOO_LARGE(message, STUDY, help="split it"))
    return None if findings.failed else design


def _check_names(findings: Findings, section: str, names: list[str]) -> None:
    folded = Counter(name.casefold() for name in names)
    for name in names:
        key = f"{STUDY}.{section}.{name}"
        if not (0 < len(name.strip()) <= _LONGEST_NAME and name.isprintable()) or "${" in name:
            message = f"a name must be plain text of 1 to {_LONGEST_NAME} characters"
            findings.add(BAD_STUDY(message, key))
        elif folded[name.casefold()] > 1:
            message = f"another name differs from `{name}` only in case, so they may share a folder"
            findings.add(BAD_STUDY(message, key, help="rename one"))


def _check_seeds(
    findings: Findings, key: str, seeds: tuple[int, ...], final: tuple[int, ...]
) -> None:
    if repeated := [seed for seed, count in Counter(seeds).items() if count > 1]:
        findings.add(BAD_STUDY(f"the seed {repeated[0]} is listed twice", key))
    if shared := sorted(set(seeds) & set(final)):
        message = f"tuning and the final runs both use the seed {shared[0]}"
        note = "settings that were chosen on a seed look better on that seed than they are"
        findings.add(
            BAD_STUDY(message, key, f"{STUDY}.seeds", notes=[note], help="tune on other seeds")
        )


def _range(findings: Findings, key: str) -> tuple[float, float] | None:
    match findings.config.value(key):
        case [int() | float() as low, int() | float() as high] if 0 < high - low < float("inf"):
            return low, high
        case value if value is not MISSING:
            findings.wrong_value(key, "should be `[LOW, HIGH]`, two numbers with the lower first")
    return None


def _tuning(
    findings: Findings, section: StudySection, method: str, shared: TuneSection | None
) -> Tuning | None:
    own, options = f"{STUDY}.methods.{method}.tune", shared
    if findings.config.value(own) is None:
        return None
    if findings.is_set(own):
        options = read_options(findings, TuneSection, own, base=shared)
    if options is None:
        return None
    space, seeds = (
        f"{own if findings.is_set(f'{own}.{name}') else f'{STUDY}.tune'}.{name}"
        for name in ("space", "seeds")
    )
    _check_seeds(findings, seeds, options.seeds, section.seeds)
    if not options.space:
        fix = "name the keys to tune in `space`, or give the method `tune: null`"
        findings.add(
            BAD_STUDY(f"`{method}` is tuned, but has no `space`", own, f"{STUDY}.tune", help=fix)
        )
    axes = {}
    for key, value in leaves(options.space):
        if not space.startswith(own) and findings.is_set(f"{STUDY}.methods.{method}.{key}"):
            continue  # the method fixes this key, as an ablation does
        with findings.catching(place := f"{space}.{key}"):
            axes[place] = _sweep(key, value)
        if any(under(key, name) for name in TASK_KEYS):
            message = f"tuning `{key}` may choose the easiest task, and not the best settings"
            findings.add(BAD_STUDY(message, place, help="make each value a task").as_warning())
    return Tuning(options.seeds, options.trials, axes) if axes else None


def _sweep(key: str, value: Any) -> str:
    """Returns one entry of a search space as a sweep override, or raises a Fault."""
    if any(under(key, name) for name in _NEVER_TUNED) or key.startswith("hydra/"):
        raise Fault(BAD_STUDY(f"`{key}` cannot be tuned", help="each trial runs on `tune.seeds`"))
    text = (
        f"{key}=choice({as_literal(value)[1:-1]})" if isinstance(value, list) else f"{key}={value}"
    )
    fix = 'give a list such as `[32, 64]`, or `"tag(log, interval(1e-4, 1e-2))"` in quotes'
    try:
        override = parse(text)
    except Fault:
        override = None
    if not (override and override.is_sweep_override()):
        raise Fault(BAD_STUDY(f"`{key}` has no values to choose from", help=fix))
    if override.is_interval_sweep():
        span: Any = override._value
        if not (0 if "log" in span.tags else -float("inf")) < span.start < span.end < float("inf"):
            raise Fault(BAD_STUDY(f"the interval of `{key}` must rise, and be above 0 with `log`"))
    return text


def _check_budgets(findings: Findings, design: Design, section: StudySection) -> None:
    budgets = {name: (t.trials, len(t.seeds)) for name, t in design.methods.items() if t}
    for name, budget in budgets.items():
        first = next(iter(budgets))
        if budget != budgets[first]:
            notes = [
                f"`{m}` has {budgets[m][0]} trials on {budgets[m][1]} seeds" for m in (first, name)
            ]
            message, fix = (
                "the methods have different tuning budgets",
                "set `trials` and `seeds` once, in `study.tune`",
            )
            keys = [f"{STUDY}.methods.{method}.tune" for method in (name, first)]
            findings.add(BAD_STUDY(message, *keys, notes=notes, help=fix))
    untuned = [
        m
        for m, entry in section.methods.items()
        if not design.methods[m] and "tune" not in (entry or ())
    ]
    if budgets and untuned and not findings.failed:
        message = f"{listing(budgets)} will be tuned, and {listing(untuned)} not"
        fix = "tune every method, or say that this is meant with `tune: null`"
        findings.add(BAD_STUDY(message, f"{STUDY}.methods.{untuned[0]}", help=fix).as_warning())
