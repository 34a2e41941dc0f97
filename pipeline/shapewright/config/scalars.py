"""Parses unquoted values, in files and overrides, and refuses what would be misread."""

import re
import unicodedata
from typing import Any

from shapewright.diagnostics import Code, Fault, Origin

AMBIGUOUS = Code(
    "S102",
    "a value can be read in more than one way",
    "`1,000`, `0,99`, `010`, `[8 8 13]`, curly quotes, non-breaking spaces and full-width digits "
    "would all be read as something other than what they look like. Write the plain form, or put "
    "the text in straight quotes if text is what you mean.",
)
RETYPE = "retype it with ordinary characters, or quote the text if you mean it"

_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL", "None"]),
    **dict.fromkeys(["true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"], True),
    **dict.fromkeys(["false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"], False),
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}\.?[0-9]*|\.[0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?")
_SPECIAL_FLOAT = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_TUPLE = re.compile(r"\((?P<items>[-+\w\s.]+(?:,[-+\w\s.]*)+)\)")
_LONGEST_NUMBER = 100

_CURLY_QUOTES = ("\u2018", "\u2019", "\u201c", "\u201d", "\u201e")
_MISREAD_NUMBERS = {
    re.compile(r"^[-+]?[0-9][0-9.]*(?:,[0-9.]+)+$"): (
        "has a comma, so it is not one number",
        "write thousands as `1000` or `1_000`, a fraction as `0.99`, a list as `[8, 8]`",
    ),
    re.compile(r"^[-+]?0[0-9]+$"): (
        "starts with a zero, so it could be octal, or the end of a number with a comma",
        "write the number without leading zeros or commas, or quote it as text",
    ),
    re.compile(r"^[-+]?[0-9.]+(?: +[-+]?[0-9.]+)+$"): (
        "is several numbers with only spaces between them",
        "put commas between the items of a list, and no spaces inside a number",
    ),
    re.compile(r"^\([\w.]+$"): (
        "opens a tuple, which YAML does not have",
        "write a list in square brackets: `[8, 8, 13]`",
    ),
}
_SPACE = re.compile(
    r"[\xa0\xad\u1680\u180e\u2000-\u200b\u200e\u200f\u202a-\u202f\u205f-\u2069\u2800\u3164\ufeff]"
)
_LOOKALIKE = re.compile(
    r"[\u200c\u200d\u3000\uff01-\uff5e]"  # joiners, and full-width forms
    r"|(?:^|(?<=[\s\[,])|(?<=[0-9.][eE]))[\u2010-\u2015\u2212](?=[0-9.])"  # a dash in a number
    r"|(?<=[A-Za-z])[\u0400-\u04ff\u03bf]|[\u0400-\u04ff\u03bf](?=[A-Za-z])"  # mixed alphabets
)
_PUNCTUATION = re.compile(r"^\s*[\u2010-\u2015\u2022\u2212]|[\u3000\uff03\uff0c\uff1a]")
_OTHER_SCRIPT = re.compile(r"[\u0590-\u1fff\u3040-\ud7ff\U0001f000-\U0003ffff]")
"""Matches Arabic, CJK, emoji and the like. In such text, zero-width joiners and full-width
characters are normal, so they are not reported as typos."""
_QUOTED_OR_COMMENT = re.compile(r"""(?<!\w)("(\\.|[^"\\])*"|'[^']*')|(^| )#.*""")


def refuse_misread_text(text: str, origin: Origin) -> None:
    """Raises a Fault if unquoted text has curly quotes, or an invisible or look-alike character."""
    if suspect := suspect_in_text(text):
        message = f"`{text}` holds {describe_character(suspect)}"
        raise Fault(AMBIGUOUS(message, help=RETYPE, origin=origin))
    if text.startswith(_CURLY_QUOTES):
        message = f"`{text}` is in curly quotes, which would stay in the value"
        raise Fault(AMBIGUOUS(message, help='use straight quotes: "..."', origin=origin))


def read_scalar(text: str, origin: Origin) -> Any:
    """Parses an unquoted value: `no` is False, `None` is None, `2e6` an int, `(8, 8)` a list."""
    if text in _WORDS:
        return _WORDS[text]
    refuse_misread_text(text, origin)
    for pattern, (cause, fix) in _MISREAD_NUMBERS.items():
        if pattern.search(text):
            raise Fault(AMBIGUOUS(f"`{text}` {cause}", help=fix, origin=origin))
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if match := _FLOAT.fullmatch(text):
        number = float(text)
        whole = match["exponent"] and number.is_integer() and 1 <= abs(number) < 2**53
        return int(number) if whole else number
    if _SPECIAL_FLOAT.fullmatch(text):
        return float(text.replace(".", ""))
    if match := _TUPLE.fullmatch(text):
        items = match["items"].split(",")
        return [read_scalar(item.strip(), origin) for item in items if item.strip()]
    return text


def is_number_or_bool(text: str) -> bool:
    is_number = _FLOAT.fullmatch(text) or _SPECIAL_FLOAT.fullmatch(text)
    return bool(is_number) or _WORDS.get(text) is not None


def suspect_in_text(text: str) -> re.Match[str] | None:
    """Finds an invisible or look-alike character in an unquoted key or value."""
    return _SPACE.search(text) or (None if _OTHER_SCRIPT.search(text) else _LOOKALIKE.search(text))


def suspect_in_line(line: str) -> re.Match[str] | None:
    """Finds an invisible or look-alike character in a line, outside its quotes and comment."""
    bare = _QUOTED_OR_COMMENT.sub(lambda match: " " * len(match[0]), line)
    return suspect_in_text(bare) or _PUNCTUATION.search(bare)


def describe_character(match: re.Match[str]) -> str:
    """Describes a match, as in `a non-breaking or invisible space (U+00A0 NO-BREAK SPACE)`."""
    character = match[0][-1]
    is_blank = _SPACE.match(character) or not character.isprintable()
    kind = "a non-breaking or invisible space" if is_blank else "a look-alike of an ASCII character"
    return f"{kind} (U+{ord(character):04X} {unicodedata.name(character, '')})"
