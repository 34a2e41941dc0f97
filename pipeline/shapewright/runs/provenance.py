"""What `provenance.json` records: how a run was started, and with which code and variables."""

import json
import platform
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, entry_points, version
from pathlib import Path
from typing import Literal

from pydantic import Field

from shapewright.component.frozen import Frozen
from shapewright.config import Config
from shapewright.config.merging import walk
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.runs.redaction import redacted, variables_in
from shapewright.runs.signing import key_id, keyed_digest
from shapewright.shapes.keys import under
from shapewright.usercode.discovery import named_code, requirements

_NEUTRAL = ("logger", "checkpoint", "device", "distributed", "dataset.path", "collector.workers")
"""Config keys that do not affect results, so the environment variables they read may change."""


class Git(Frozen):
    """The git commit of the user's project when a run started."""

    commit: str
    dirty: bool
    """Whether a tracked file differs from the commit, or one that the run uses is untracked."""


class Start(Frozen):
    """The command, package versions and git commit with which a run was started or resumed."""

    command: tuple[str, ...]
    frames: int = 0
    """The frames that had been trained before this start."""
    versions: dict[str, str]
    git: Git | None = None
    code: Literal["copy", "current"] = "copy"
    """`current` if `code=current` chose the user's current files over the run's copy of them."""


class Provenance(Start):
    """A run's first start, its resumes, and digests of its code and environment variables."""

    format_version: Literal[1] = 1
    resumed: tuple[Start, ...] = ()
    code_digest: str | None = None
    dataset_digest: str | None = None
    key_id: str | None = None
    variables: dict[str, str] = Field(default={})
    """An HMAC of each config value that comes from an environment variable, by config key."""
    signatures: tuple[str, ...] = ()
    """HMACs of the run's config and code by the user's key, which show that nothing was altered."""


def start_of(config: Config, command: Sequence[str], frames: int = 0) -> Start:
    """Returns the record of starting or resuming now, after `frames`, with secrets redacted."""
    targets = [target for _, target in named_code(config.resolved.public)]
    packages = [target.replace(":", ".").partition(".")[0] for target in targets]
    plugins = [entry.dist.name for entry in entry_points(group="shapewright.plugins") if entry.dist]
    versions = {"python": platform.python_version()}
    for name in sorted({*requirements(), *plugins, *filter(str.isidentifier, packages)}):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    arguments = tuple(redacted(word, str(config.resolved.public)) for word in command)
    code = "current" if config.value("code") == "current" else "copy"
    return Start(command=arguments, frames=frames, versions=versions, code=code)


def git_state(project: Path, files: Sequence[Path]) -> Git | None:
    """Returns the project's commit, dirty also if one of `files` is untracked. None without git."""

    def git(*arguments: str | Path) -> str:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", project, *arguments]
        process = subprocess.run(command, capture_output=True, check=True, timeout=20)
        return process.stdout.decode(errors="replace")

    with suppress(OSError, subprocess.SubprocessError):
        root, commit = git("rev-parse", "--show-toplevel", "HEAD").splitlines()
        inside = [file for file in map(Path.resolve, files) if file.is_relative_to(root)]
        changed = git("status", "--porcelain", "--untracked-files=no")
        untracked = inside and git("ls-files", "--others", "--", *inside)
        return Git(commit=commit, dirty=bool(changed or untracked))
    return None


def variable_digests(config: Config) -> dict[str, str]:
    """Returns, by config key, an HMAC of each result-affecting environment variable's value."""
    digests = {
        key: keyed_digest("variable", json.dumps(config.value(key), default=str))
        for key, _ in _from_environment(config)
    }
    return {key: digest for key, digest in digests.items() if digest}


def refuse_other_variables(
    config: Config, provenance: Provenance | None, warn: Warn, sections: Sequence[str] = ()
) -> None:
    """Raises a Fault if an environment variable has changed since the run began.

    If `sections` are given, only the variables that those config sections read are compared.
    """
    if provenance is None:
        return
    digests, variables = variable_digests(config), dict(_from_environment(config))
    for key in (key for key, old in provenance.variables.items() if digests.get(key, old) != old):
        if sections and not any(under(key, section) for section in sections):
            continue
        names = sorted(variables[key])
        if provenance.key_id != key_id():
            message = f"only the run's author can tell whether {listing(names)} is as it was"
            warn(config.locate(PLAN_DIFFERS(message, key).as_warning()))
            continue
        message = f"`{key}` reads {listing(names)}, which had another value when the run began"
        fix = (
            f"set it as it was, or override `{key}`; if its value does not affect results, pass "
            f"`free_variables=[{','.join(names)}]`"
        )
        raise Fault(config.locate(PLAN_DIFFERS(message, key, help=fix)))


def _from_environment(config: Config) -> Iterator[tuple[str, set[str]]]:
    free = config.value("free_variables")
    for key, shown in walk(config.resolved.public, ""):
        if isinstance(shown, str) and not any(under(key, section) for section in _NEUTRAL):
            names = variables_in(shown).difference(free if isinstance(free, list) else ())
            if names:
                yield key, names
