"""Finds the config values that are made from a run's seed, so that they do not split its seeds."""

import re
from typing import Any

from shapewright.config.merging import children, select
from shapewright.config.resolving import references, resolve
from shapewright.diagnostics import Fault
from shapewright.reporting.settings import SEED, Settings, flat

_MARKER = "<the seed>"
_RESOLVER = re.compile(r"\$\{(?=\s*[\w.]+\s*:)")
_INERT = "$<{"
"""Replaces the `${` of a resolver, so that a report calls none."""
_LOOKUP = re.compile(r"\$\{\s*((?:oc\.env|oc\.select|hydra)\s*:\s*[\w.]+)[^{}]*\}")
_OWN_FOLDER = "${hydra:runtime.output_dir}"


def seed_templates(written: dict[str, Any]) -> Settings:
    """Returns each value that depends on the seed, with `${seed}` in its place: `pre/${seed}`.

    `written` is a config with its interpolations unresolved. If `seed` is itself read from another
    key, a variable or the job's number, then whatever reads that source depends on the seed too.
    """
    sources = ["seed"]
    while len(named := references(sources[-1], select(written, sources[-1]))) == 1:
        if named[0] in sources:
            return {}
        sources += named
    lookups = {"oc.select:seed", *_LOOKUP.findall(str(select(written, sources[-1])))}

    def marked(value: Any, key: str) -> Any:
        if key in sources:
            return _MARKER
        if isinstance(value, dict | list):
            items = {
                name: marked(item, f"{key}.{name}".lstrip(".")) for name, item in children(value)
            }
            return items if isinstance(value, dict) else list(items.values())
        if not isinstance(value, str):
            return value
        value = _LOOKUP.sub(lambda found: _MARKER if found[1] in lookups else found[0], value)
        return _RESOLVER.sub(_INERT, value)

    try:
        resolved = resolve(marked(written, ""))
    except Fault:
        return {}
    # A key that is looked up by the seed, as in `${maps.${seed}}`, no longer resolves.
    templates = {key: text for key, text in flat(written) if key in resolved.broken}
    for key, text in flat(resolved.values):
        template = text.replace(_INERT, "${").replace(_MARKER, SEED)
        if _MARKER in text or _OWN_FOLDER in template:
            templates[key] = template
    return templates
