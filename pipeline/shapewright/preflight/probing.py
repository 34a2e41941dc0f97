"""Probes the env that a command names: to declare it, or to compare it with its declaration."""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from shapewright.checker.env_rules import env_source
from shapewright.config import Loader
from shapewright.config.source import SUFFIXES
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.record import has_errors
from shapewright.runs.importing import runtime_imported
from shapewright.runs.planning import check_for_run

_CALLABLE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


@dataclass(frozen=True)
class Probed:
    """What `probe` found."""

    yaml: str
    """The env's declaration. It is empty if the config had one already."""
    diagnostics: tuple[Diagnostic, ...]

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not has_errors(self.diagnostics)


def probe_env(
    file: Path | None,
    overrides: Sequence[str],
    config_dir: Path | None,
    library: str | None,
    vary: Sequence[str],
) -> Probed:
    if not file and any(each.startswith(("env.id=", "env.target=")) for each in overrides):
        overrides = ["env=custom", *overrides]
    overrides = [*overrides, f"env.library={library}"] if library else overrides
    config = Loader(file, config_dir).compose(overrides)
    is_declared = isinstance(specs := config.value("specs"), dict) and specs and not vary
    plan = check_for_run(config).plan if is_declared else None
    library, source = (None, None) if plan else env_source(config)
    # What an env prints must not land in the preset.
    with runtime_imported(), redirect_stdout(sys.stderr):
        from shapewright.probing import declaration, differences
        from shapewright.probing.comparing import unsettled_habits
    with config.locating(), redirect_stdout(sys.stderr):
        if plan is None:
            assert source is not None
            text, found = declaration(source, library, vary)
            return Probed(text, tuple(found))
        found = differences(plan)
        if all(each.severity == "warning" for each in found):
            found += [e for e in unsettled_habits(plan) if all(e.keys != f.keys for f in found)]
        return Probed("", tuple(map(config.locate, found)))


def spelt_out(words: Sequence[str]) -> list[str]:
    """`CartPole-v1 a=1` is short for `env.id=CartPole-v1 env.args.a=1`."""
    if not words or "=" in words[0] or words[0].endswith(SUFFIXES) or Path(words[0]).is_file():
        return list(words)
    name, *rest = words
    first = f"env.target={name}" if _CALLABLE.fullmatch(name) else f"env.id='{name}'"
    return [first, *(each if each.startswith("env.") else f"env.args.{each}" for each in rest)]
