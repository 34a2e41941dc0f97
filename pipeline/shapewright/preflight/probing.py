"""`shapewright probe`: runs an env to write its specs as YAML, or to verify a config's specs."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapewright.checker.env_rules import env_source
from shapewright.config import Loader
from shapewright.config.source import SUFFIXES
from shapewright.diagnostics import Diagnostic
from shapewright.diagnostics.record import has_errors
from shapewright.machine import printing_to
from shapewright.runs.importing import runtime_imported
from shapewright.runs.planning import check_for_run

_CALLABLE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


@dataclass(frozen=True)
class Probed:
    """What `probe` found."""

    yaml: str
    """YAML with the env's agents and specs. Empty if the config's own specs were verified."""
    diagnostics: tuple[Diagnostic, ...]

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not has_errors(self.diagnostics)


def probe_env(
    loader: Loader, overrides: Sequence[str], library: str | None, vary: Sequence[str]
) -> Probed:
    if not loader.file and any(o.startswith(("env.id=", "env.target=")) for o in overrides):
        overrides = ["env=custom", *overrides]
    overrides = [*overrides, f"env.library={library}"] if library else overrides
    config = loader.compose(overrides)
    is_declared = isinstance(specs := config.value("specs"), dict) and specs and not vary
    plan = check_for_run(config).plan if is_declared else None
    library, source = (None, None) if plan else env_source(config)
    # What an env prints must not land in the preset.
    with runtime_imported(), printing_to(sys.stderr):
        from shapewright.probing.declaring import declaration, differences, unsettled_habits
    with config.locating(), printing_to(sys.stderr):
        if plan is None:
            assert source is not None
            text, diagnostics = declaration(source, library, vary)
            return Probed(text, tuple(diagnostics))
        diagnostics = differences(plan)
        if all(d.severity == "warning" for d in diagnostics):
            reported = {d.keys for d in diagnostics}
            diagnostics += [d for d in unsettled_habits(plan) if d.keys not in reported]
        return Probed("", tuple(map(config.locate, diagnostics)))


def expand_shorthand(arguments: Sequence[str]) -> list[str]:
    """Expands a shorthand like `CartPole-v1 a=1` into `env.id=CartPole-v1 env.args.a=1`."""
    name, *rest = arguments or [""]
    if not arguments or "=" in name or name.endswith(SUFFIXES) or Path(name).is_file():
        return list(arguments)
    first = f"env.target={name}" if _CALLABLE.fullmatch(name) else f"env.id='{name}'"
    return [first, *(arg if arg.startswith("env.") else f"env.args.{arg}" for arg in rest)]
