"""Keeps the values of environment variables, which may be secret, out of a run's files."""

import json
import os
import re
from urllib.parse import quote

from shapewright.plan import Plan

_READ = re.compile(r"""\$\{\s*oc\.env\s*:\s*\\?["']?((?:[^,}\s"'\\$]|\$(?!\{))*)(\$\{)?""")
_SHORTEST = 4
"""The fewest characters of a value that is redacted. Shorter ones would match everywhere."""


def variables_in(text: str) -> set[str]:
    """Returns each NAME of `${oc.env:NAME}` in a text. `A_${x}` gives all variables named `A_*`."""
    names = set()
    for start, is_computed in _READ.findall(text):
        names |= {name for name in os.environ if name.startswith(start)} if is_computed else {start}
    return names


def redacted(text: str, config: str) -> str:
    """Returns `text` with `${oc.env:NAME}` for the value of each variable that `config` reads."""
    names = {
        form: name
        for name in variables_in(config)
        for form in _forms(os.environ.get(name, ""))
        if len(form) >= _SHORTEST
    }
    if not names:
        return text
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(longest_first, lambda match: f"${{oc.env:{names[match[0]]}}}", text)


def without_secrets(plan: Plan) -> Plan:
    """Returns the Plan to log, whose dataset path shows `${oc.env:NAME}` and not its value."""
    if plan.dataset is None or not _READ.search(path := str(plan.config["dataset"]["path"])):
        return plan
    source = plan.dataset.source.model_copy(update={"path": path, "files": {}})
    return plan.model_copy(update={"dataset": plan.dataset.model_copy(update={"source": source})})


def _forms(value: str) -> set[str]:
    """Returns the ways in which a message may show a value: quoted, in a URL, or as a path."""
    forms = {value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")}
    is_path = os.path.exists(value)  # noqa: PTH110 - a Path raises on some text
    return forms | ({os.path.relpath(value), os.path.realpath(value)} if is_path else set())
