"""Detects invisible characters and ASCII look-alikes, which come from pasted text."""

import re
import unicodedata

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
"""Scripts and emoji in which joiners and full-width forms are legitimate."""
_QUOTED_OR_COMMENT = re.compile(r"""(?<!\w)("(\\.|[^"\\])*"|'[^']*')|(^| )#.*""")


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
