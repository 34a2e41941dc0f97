"""Reads an env's tuning file, `tuned/ENV.yaml`, which holds the presets `tuned/ENV_ALGORITHM`."""

from pathlib import Path

from shapewright.config.document import UNREADABLE, Document, read_document
from shapewright.diagnostics import Fault

TUNED, ALGORITHMS = "tuned", "algorithms"


def tuned_presets(file: Path) -> dict[str, Document]:
    """Returns the presets in a file's `algorithms` section by name. An ordinary file has none."""
    document = read_document(file)
    if ALGORITHMS not in document.values:
        return {}
    sections = document.values[ALGORITHMS]
    strays = [key for key in document.values if key != ALGORITHMS]
    if strays or not isinstance(sections, dict) or not sections:
        message = "a tuning file holds only `algorithms`, with a section for each"
        origin = document.origins[next(iter(strays), ALGORITHMS)]
        raise Fault(UNREADABLE(message, help="write `algorithms: {ippo: {...}}`", origin=origin))
    return {f"{file.stem}_{name}": _section(document, name) for name in sections}


def _section(document: Document, name: str) -> Document:
    """Returns one algorithm's section as a document. A string value includes another tuning."""
    key, values = f"{ALGORITHMS}.{name}", document.values[ALGORITHMS][name]
    if isinstance(values, str):
        origins = dict.fromkeys(["defaults", "defaults.0"], document.origins[key])
        return Document({"defaults": [values]}, origins)
    if not isinstance(values, dict):
        message = f"`{key}` is neither a mapping of settings nor the name of another tuning"
        raise Fault(UNREADABLE(message, origin=document.origins[key]))
    inside = {k: origin for k, origin in document.origins.items() if k.startswith(f"{key}.")}
    return Document(values, {k.removeprefix(f"{key}."): origin for k, origin in inside.items()})
