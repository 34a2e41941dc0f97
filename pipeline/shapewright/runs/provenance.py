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

from shapewright.component import Frozen
from shapewright.config import Config
from shapewright.config.merging import walk
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import PLAN_DIFFERS
from shapewright.runs.redaction import redacted, variables_in
from shapewright.runs.signing import key_id, keyed_digest
from shapewright.shapes.keys import under
from shapewright.usercode.discovery import named_code, requirements

PROVENANCE = "provenance.json"
_WITHOUT_EFFECT = (
    "logger",
    "checkpoint",
    "device",
    "distributed",
    "dataset.path",
    "collector.workers",
)
"""Keys whose values change no result. A dataset is compared by its content."""


class Git(Frozen):
    """The state of the user's project."""

    commit: str
    dirty: bool
    """Whether a tracked file differs from the commit, or one that the run uses is untracked."""


class Start(Frozen):
    """One start of a run: the first, or a resumption."""

    command: tuple[str, ...]
    frames: int = 0
    """How many the run had by then."""
    versions: dict[str, str]
    git: Git | None = None
    code: Literal["copy", "current"] = "copy"
    """`current` if a resumption has replaced the copy by the user's files as they were then."""


class Provenance(Start):
    """A run's first start, its later ones, and what identifies its code and its variables."""

    format_version: Literal[1] = 1
    resumed: tuple[Start, ...] = ()
    code_digest: str | None = None
    dataset_digest: str | None = None
    key_id: str | None = None
    variables: dict[str, str] = Field(default={})
    """A keyed digest of each value that the config reads from the environment, by its key."""
    signatures: tuple[str, ...] = ()
    """One for each thing in the run that decides what is executed."""


def start_of(config: Config, command: Sequence[str], frames: int = 0) -> Start:
    """Describes this process. Values from the environment stay out of the command."""
    named = [
        value.replace(":", ".").partition(".")[0] for _, value in named_code(config.resolved.public)
    ]
    plugins = [each.dist.name for each in entry_points(group="shapewright.plugins") if each.dist]
    versions = {"python": platform.python_version()}
    for name in sorted({*requirements(), *plugins, *filter(str.isidentifier, named)}):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    words = tuple(redacted(word, str(config.resolved.public)) for word in command)
    code = "current" if config.value("code") == "current" else "copy"
    return Start(command=words, frames=frames, versions=versions, code=code)


def git_state(project: Path, files: Sequence[Path]) -> Git | None:
    """Returns None outside a repository, and on a machine without git."""

    def git(*words: str | Path) -> str:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", project, *words]
        return subprocess.run(command, capture_output=True, check=True, timeout=20).stdout.decode(
            errors="replace"
        )

    with suppress(OSError, subprocess.SubprocessError):
        root, commit = git("rev-parse", "--show-toplevel", "HEAD").splitlines()
        inside = [file for file in map(Path.resolve, files) if file.is_relative_to(root)]
        changed = git("status", "--porcelain", "--untracked-files=no")
        untracked = inside and git("ls-files", "--others", "--", *inside)
        return Git(commit=commit, dirty=bool(changed or untracked))
    return None


def variable_digests(config: Config) -> dict[str, str]:
    """Returns a digest of each value that comes from the environment and can change results."""
    digests = {
        key: keyed_digest("variable", json.dumps(config.value(key), default=str))
        for key, _ in _from_environment(config)
    }
    return {key: digest for key, digest in digests.items() if digest}


def refuse_other_variables(
    config: Config, provenance: Provenance | None, warn: Warn, sections: Sequence[str] = ()
) -> None:
    """Raises a Fault if an environment variable has another value than the run was trained with.

    If `sections` are given, only their keys count.
    """
    if provenance is None:
        return
    now, read = variable_digests(config), dict(_from_environment(config))
    for key in (key for key, old in provenance.variables.items() if now.get(key, old) != old):
        if sections and not any(under(key, each) for each in sections):
            continue
        names = sorted(read[key])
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
        if isinstance(shown, str) and not any(under(key, each) for each in _WITHOUT_EFFECT):
            names = variables_in(shown).difference(free if isinstance(free, list) else ())
            if names:
                yield key, names
