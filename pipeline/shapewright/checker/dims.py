"""Evaluates the named sizes of the `dims` section, and the shapes that use those names."""

import re
from collections.abc import Sequence
from contextlib import suppress

from shapewright.checker.findings import Findings
from shapewright.checker.reading import read_options
from shapewright.component import Options
from shapewright.config.merging import MISSING, walk
from shapewright.diagnostics import Code, Diagnostic, Size, listing, suggest
from shapewright.diagnostics.wording import nearest
from shapewright.shapes import BATCH_AXES, Axis
from shapewright.shapes.arithmetic import FormulaError, evaluate

BAD_SIZE = Code(
    "S205",
    "a size cannot be computed",
    "A size is a whole number of 1 or more, a name from `dims`, or a formula with `+ - * // ( )`. "
    "A dim written as `{by: ARG, sizes: {...}}` needs an entry for the env argument's value.",
)
BAD_AXIS = Code(
    "S206",
    "a shape has a batch axis, or the same axis twice",
    "A spec describes what one agent sees or does at one step. The pipeline adds `env`, `time`, "
    "`agent` and `batch`. Transforms find axes by name, so a shape may use each name only once.",
)

SizeText = int | str
ShapeItem = SizeText | dict[str, SizeText]
_MAX_DEPTH = 32


class Lookup(Options):
    """An entry of `dims` whose size is looked up by the value of an env argument."""

    by: str
    """The name of the argument in `env.args`."""
    sizes: dict[str, SizeText]
    """The size for each value of that argument."""


class UnknownSizeError(Exception):
    """Raised for an invalid size, after its diagnostic has been reported."""


class Dims:
    """The named sizes of the `dims` section. Each is evaluated when a shape first uses it."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._declared = findings.read_mapping("dims")
        self._sizes: dict[str, int] = {}
        self._evaluating: list[str] = []
        self._refuse_typos()

    def has(self, name: str) -> bool:
        return name in (self._declared or ())

    def size(self, text: object, key: str) -> int:
        """Evaluates a size, such as `8` or `2 * entity`. Errors point at the config key `key`."""
        if isinstance(text, float) and text.is_integer():
            text = int(text)
        if isinstance(text, bool) or not isinstance(text, int | str):
            self._findings.wrong_value(key, "should be a whole number or a formula")
            raise UnknownSizeError
        shown = self._findings.config.printable_value(key)
        try:
            size = evaluate(str(text), lambda name: self._named(name, key))
        except FormulaError as error:
            fix = "use whole numbers, names from `dims`, and `+ - * // ( )`"
            message = f"`{key}` is `{shown}`, which {error}"
            raise self._reject(BAD_SIZE(message, key, *self._bad_terms(key), help=fix)) from None
        if size < 1:
            message = f"`{key}` comes to {size}, but a size is 1 or more"
            sizes = [] if text == size else [Size(str(shown), key)]
            raise self._reject(BAD_SIZE(message, key, sizes=sizes))
        return size

    def shape(self, items: Sequence[ShapeItem], key: str) -> tuple[Axis, ...]:
        """Evaluates a shape. Unnamed axes are called `dim0`, `dim1`, ... by position."""
        axes: list[Axis] = []
        for index, item in enumerate(items):
            with suppress(UnknownSizeError):  # so that every invalid axis is reported
                axes.append(self._axis(item, index, f"{key}.{index}", [a.name for a in axes]))
        if len(axes) < len(items):
            raise UnknownSizeError
        return tuple(axes)

    def _axis(self, item: ShapeItem, index: int, key: str, taken: list[str]) -> Axis:
        name, size_key, source = f"dim{index}", key, key
        if isinstance(item, dict):
            if len(item) != 1 or not next(iter(item)).isidentifier():
                self._findings.wrong_value(key, "should be one name with its size: `{entity: 21}`")
                raise UnknownSizeError
            ((name, item),) = item.items()
            size_key = source = f"{key}.{name}"
        elif isinstance(item, str) and item.isidentifier():
            name, source = item, f"dims.{item}"
        if name in BATCH_AXES:
            message = f"`{name}` is a batch axis, which a spec does not list"
            fix = "leave it out: a spec is one agent's value at one step"
            raise self._reject(BAD_AXIS(message, key, help=fix))
        if name in taken:
            fix = f"give this one a name of its own: `{{{name}2: {item}}}`"
            raise self._reject(BAD_AXIS(f"this shape has two `{name}` axes", key, help=fix))
        return Axis(name, self.size(item, size_key), source)

    def _named(self, name: str, used_at: str) -> int:
        key = f"dims.{name}"
        if self._declared is None or self._findings.is_unknown(key):
            raise UnknownSizeError
        if name not in self._declared and (bad := self._bad_terms(used_at)):
            self._findings.wrong_value(bad[0], f"should be a whole number, for `{used_at}`")
            raise UnknownSizeError
        if name not in self._declared:
            declare = f"declare it: `dims: {{{name}: 8}}`"
            fix = suggest(name, self._declared) if self._declared else declare
            shown = str(self._findings.config.printable_value(used_at))
            message = f"`dims` has no `{name if name in shown else shown}`"
            self._findings.add(BAD_SIZE(message, used_at, help=fix))
            self._findings.mark_unknown(key)
            raise UnknownSizeError
        if name in self._evaluating or len(self._evaluating) > _MAX_DEPTH:
            message = f"`{key}` is defined by itself, or through more than {_MAX_DEPTH} dims"
            raise self._reject(BAD_SIZE(message, key, label=" -> ".join([*self._evaluating, name])))
        if name not in self._sizes:
            self._evaluating.append(name)
            try:
                text = self._declared[name]
                entry = self._look_up(key) if isinstance(text, dict) else (text, key)
                self._sizes[name] = self.size(*entry)
            finally:
                self._evaluating.pop()
        return self._sizes[name]

    def _bad_terms(self, key: str) -> list[str]:
        """Returns the `${...}` keys in the formula at `key` that do not hold a whole number."""
        config = self._findings.config
        terms = {term: config.value(term) for term in config.sources(key)[1:]}
        return [k for k, v in terms.items() if not k.startswith("dims.") and not str(v).isdecimal()]

    def _look_up(self, key: str) -> tuple[SizeText, str]:
        lookup = read_options(self._findings, Lookup, key)
        if lookup is None:
            raise UnknownSizeError
        argument = f"env.args.{lookup.by}"
        value = self._findings.config.value(argument)
        entry = str(value).lower() if isinstance(value, bool) else str(value)
        if entry not in lookup.sizes:
            printable = self._findings.config.printable_value(argument)
            shown = "not set" if value is MISSING else f"`{printable}`"
            message = f"`{key}` has no size for when `{lookup.by}` is {shown}"
            fix = f"use {listing(lookup.sizes, 'or')}, or declare the specs for this value"
            raise self._reject(BAD_SIZE(message, argument, f"{key}.sizes", help=fix))
        return lookup.sizes[entry], f"{key}.sizes.{entry}"

    def _refuse_typos(self) -> None:
        """Reports an unused dim as a typo, if an override added it or it resembles a used one."""
        config = self._findings.config
        texts = [value for _, value in walk(config.written.tree, "") if isinstance(value, str)]
        words = set(re.findall(r"\w+", " ".join(texts)))
        used = [name for name in self._declared or () if name in words]
        for name in self._declared or ():
            settings = config.history(f"dims.{name}")
            if name in used or not settings:
                continue
            similar = config.history(f"dims.{nearest(name, used)}")
            resembles_earlier = similar and similar[0].layer < settings[0].layer
            if settings[0].origin.file is None or resembles_earlier:
                self._findings.unknown_key("dims", name, used)

    def _reject(self, diagnostic: Diagnostic) -> UnknownSizeError:
        self._findings.reject(diagnostic)
        return UnknownSizeError()
