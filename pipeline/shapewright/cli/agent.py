"""Support for `wandb agent`: `--key=value` overrides, and detecting invalid sweep points."""

import ast
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from shapewright.checker.sections import SECTIONS, TopLevel
from shapewright.cli.output import show_diagnostics
from shapewright.config import Loader
from shapewright.config.overrides import as_literal, parse
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.preflight.checking import CheckTarget, check_all
from shapewright.runs.planning import with_memory_errors

TOP_KEYS = (*SECTIONS, *TopLevel.model_fields)


def is_override(word: str, loader: Loader) -> bool:
    """Returns whether an argument is `--key=value` for a config key, not a mistyped flag."""
    match = re.match(r"--\+*(\w[^=\s]*)=", word)
    key = match[1] if match else ""
    return bool(key) and ("." in key or key in TOP_KEYS or bool(loader.presets(key)))


def as_override(word: str) -> str:
    """Converts `--key=value` to a Hydra override. W&B writes the value with Python's `str`."""
    key, _, text = word.removeprefix("--").partition("=")
    if text.startswith(("[", "{", "(")):
        with suppress(ValueError, SyntaxError, TypeError):
            return f"{key}={as_literal(ast.literal_eval(text))}"
    with suppress(Fault):
        if not parse(f"{key}={text}").is_sweep_override():
            return f"{key}={text}"
    return f"{key}={as_literal(text)}"


def is_bad_point(loader: Loader, fixed: Sequence[str], swept: Sequence[str]) -> bool:
    """Returns whether the overrides that a W&B sweep chose (`swept`) cause a config error that the
    user's own overrides (`fixed`) do not cause alone. If so, prints the errors."""
    if not swept:  # `${args_no_hyphens}` passes swept values as ordinary overrides
        fixed, swept = [], fixed
    errors = _errors(loader, [*fixed, *swept])
    if is_bad := bool(errors and _causes(errors) - _causes(_errors(loader, fixed))):
        show_diagnostics(errors, stderr=True)
        print("this point of the sweep is skipped", file=sys.stderr)
    return is_bad


def _causes(errors: Sequence[Diagnostic]) -> set[tuple[str, ...]]:
    return {(error.code, *sorted(error.keys)) for error in errors}


def _errors(loader: Loader, overrides: Sequence[str]) -> list[Diagnostic]:
    diagnostics = with_memory_errors(check_all([CheckTarget(loader, overrides)]).diagnostics)
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
