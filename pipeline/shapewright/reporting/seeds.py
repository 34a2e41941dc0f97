"""Finds config values that depend on the seed, so that they do not split a config's runs."""

import re
from typing import Any

from shapewright.config.merging import children, select
from shapewright.config.resolving import references, resolve
from shapewright.diagnostics import Fault
from shapewright.reporting.settings import SEED, Settings, flat

_MARKER = "<the seed>"
_RESOLVER = re.compile(r"\$\{(?=\s*[\w.]+\s*:)")
_INERT = "$<{"
"""Replaces the `${` of a resolver, so that a report calls no resolver."""
_LOOKUP = re.compile(r"\$\{\s*((?:oc\.env|oc\.select|hydra)\s*:\s*[\w.]+)[^{}]*\}")
_OWN_FOLDER = "${hydra:runtime.output_dir}"


def seed_templates(config: dict[str, Any]) -> Settings:
    """Returns the values of an unresolved config that depend on the seed, as in `pre/${seed}`.

    If `seed` comes from another key, a variable or the job number, that source counts as the seed.
    """
    sources = ["seed"]
    while len(referenced := references(sources[-1], select(config, sources[-1]))) == 1:
        if referenced[0] in sources:
            return {}
        sources += referenced
    lookups = {"oc.select:seed", *_LOOKUP.findall(str(select(config, sources[-1])))}

    def marked(value: Any, key: str) -> Any:
        if key in sources:
            return _MARKER
        if isinstance(value, dict | list):
            prefix = f"{key}." if key else ""
            items = {name: marked(item, f"{prefix}{name}") for name, item in children(value)}
            return items if isinstance(value, dict) else list(items.values())
        if not isinstance(value, str):
            return value
        value = _LOOKUP.sub(lambda match: _MARKER if match[1] in lookups else match[0], value)
        return _RESOLVER.sub(_INERT, value)

    try:
        resolved = resolve(marked(config, ""))
    except Fault:
        return {}
    # A key that is looked up by the seed, as in `${maps.${seed}}`, no longer resolves.
    templates = {key: text for key, text in flat(config) if key in resolved.broken}
    for key, text in flat(resolved.values):
        template = text.replace(_INERT, "${").replace(_MARKER, SEED)
        if _MARKER in text or _OWN_FOLDER in template:
            templates[key] = template
    return templates
