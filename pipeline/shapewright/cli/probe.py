"""The command `shapewright probe`, which declares a live env or compares it with its YAML."""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from shapewright.checker.env_rules import env_source
from shapewright.cli.output import located, show_diagnostics
from shapewright.cli.usage import files_and_overrides, parser_for
from shapewright.config import Loader
from shapewright.config.source import SUFFIXES
from shapewright.jobs.job import check_for_run, runtime_imported

_DESCRIPTION = """Given an env's id or `module.callable`, and its arguments as `name=value`, prints
the YAML that declares it. Given a config that has specs, reports where the live env differs."""
_CALLABLE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


def main(words: Sequence[str]) -> int:
    parser = parser_for("probe", _DESCRIPTION, "ENV or FILE")
    parser.add_argument("--library", help="the env's library, if the first that takes it is wrong")
    parser.add_argument(
        "--vary", default="", metavar="A,B", help="integer arguments to find formulas of"
    )
    given = parser.parse_intermixed_args(words)
    paths, overrides = files_and_overrides(parser, _spelt_out(given.words), given.config_dir)
    if not paths and any(each.startswith(("env.id=", "env.target=")) for each in overrides):
        overrides.insert(0, "env=custom")
    overrides += [f"env.library={given.library}"] if given.library else []
    config = Loader(paths[0] if paths else None, given.config_dir).compose(overrides)

    is_declared = isinstance(specs := config.value("specs"), dict) and specs and not given.vary
    plan = check_for_run(config).plan if is_declared else None
    library, source = (None, None) if plan else env_source(config)
    # What an env prints must not land in the preset.
    with runtime_imported(), redirect_stdout(sys.stderr):
        from shapewright import probe
        from shapewright.probe.comparing import unsettled_habits
    with located(config), redirect_stdout(sys.stderr):
        if plan:
            found = probe.differences(plan)
            if all(each.severity == "warning" for each in found):
                found += [e for e in unsettled_habits(plan) if all(e.keys != f.keys for f in found)]
            text, problems = "", list(map(config.locate, found))
        else:
            assert source is not None
            text, problems = probe.declaration(
                source, library, given.vary.replace(",", " ").split()
            )
    print(text or "the env is as declared\n" * all(p.severity != "error" for p in problems), end="")
    show_diagnostics(problems, stderr=True)
    return int(any(each.severity == "error" for each in problems))


def _spelt_out(words: Sequence[str]) -> list[str]:
    """`CartPole-v1 a=1` is short for `env.id=CartPole-v1 env.args.a=1`."""
    if not words or "=" in words[0] or words[0].endswith(SUFFIXES) or Path(words[0]).is_file():
        return list(words)
    name, *rest = words
    first = f"env.target={name}" if _CALLABLE.fullmatch(name) else f"env.id='{name}'"
    return [first, *(each if each.startswith("env.") else f"env.args.{each}" for each in rest)]
