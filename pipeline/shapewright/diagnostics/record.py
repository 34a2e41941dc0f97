"""The `Diagnostic` record, its `Origin` in a config, and the `Code` that creates it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]
Warn = Callable[["Diagnostic"], None]

CODES: dict[str, "Code"] = {}
"""Every code defined so far, by id. A code is defined beside the rule that reports it."""


@dataclass(frozen=True)
class Origin:
    """Where a config value was set: a span of a file's line, or an override."""

    text: str
    """The whole line, or the override as it was typed."""
    file: str | None = None
    line: int | None = None
    column: int = 1
    width: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else f"the override `{self.text}`"


class Size(NamedTuple):
    """A size that a diagnostic mentions, such as `agent=1`, and the config key that set it."""

    text: str
    key: str


@dataclass(frozen=True)
class Diagnostic:
    """An error or a warning, with its cause, its location and its fix."""

    code: str
    severity: Severity
    message: str
    keys: tuple[str, ...] = ()
    """The config keys at fault. The source line of the first is shown."""
    label: str | None = None
    """A remark printed beside the carets that underline the config's line."""
    sizes: tuple[Size, ...] = ()
    notes: tuple[str, ...] = ()
    help: str | None = None
    origin: Origin | None = None

    @property
    def key(self) -> str | None:
        return self.keys[0] if self.keys else None

    @property
    def file(self) -> str | None:
        return self.origin.file if self.origin else None

    @property
    def line(self) -> int | None:
        return self.origin.line if self.origin else None

    def as_warning(self) -> "Diagnostic":
        return replace(self, severity="warning")

    def within(self, section: str) -> "Diagnostic":
        """Returns a copy with relative config keys, like `.lr`, prefixed by `section`.

        A diagnostic with no keys gets `section` as its key.
        """
        keys = tuple(section + key if key.startswith(".") else key for key in self.keys)
        return replace(self, keys=keys or (section,))


@dataclass(frozen=True)
class Code:
    """A kind of error or warning, with a stable id. Calling a code creates a diagnostic."""

    id: str
    title: str
    explanation: str
    severity: Severity = "error"

    def __post_init__(self) -> None:
        if CODES.setdefault(self.id, self) != self:
            raise ValueError(f"the diagnostic code {self.id} is already taken")

    def __call__(
        self,
        message: str,
        *keys: str,
        label: str | None = None,
        sizes: Iterable[Size] = (),
        notes: Iterable[str] = (),
        help: str | None = None,
        origin: Origin | None = None,
    ) -> Diagnostic:
        return Diagnostic(
            self.id, self.severity, message, keys, label, tuple(sizes), tuple(notes), help, origin
        )


def ignore(diagnostic: Diagnostic) -> None:
    """Discards a diagnostic. Pass it as `warn` to silence warnings."""


def once_each(warn: Warn) -> Warn:
    """Wraps `warn` so that it reports each combination of code and keys only once."""
    reported: set[tuple[str, ...]] = set()

    def first_only(diagnostic: Diagnostic) -> None:
        if (cause := (diagnostic.code, *diagnostic.keys)) not in reported:
            reported.add(cause)
            warn(diagnostic)

    return first_only


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)
