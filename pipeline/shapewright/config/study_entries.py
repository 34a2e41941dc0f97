"""Picks the task and the method of one run from a study's file."""

from collections.abc import Sequence

from hydra.core.override_parser.types import Override

from shapewright.config.document import Document
from shapewright.config.merging import children, select
from shapewright.config.overrides import origin_of
from shapewright.diagnostics import Code, Fault, suggest

BAD_STUDY = Code(
    "S118",
    "a study is not well formed, or is used as a single run",
    "A study has `tasks`, `methods` and `seeds`. Its tuning seeds differ from its final seeds, and "
    "all tuned methods have the same budget. `shapewright study FILE` runs it. To run or explain "
    "one pair alone, pass `study.task=NAME study.method=NAME`.",
)

STUDY = "study"
SELECTORS = {"study.task": "tasks", "study.method": "methods"}
"""The overrides that select a run of a study, and the sections from which they choose."""
OWN_KEYS = {"tasks": "range", "methods": "tune"}
"""The key of each section's entries that belongs to the study, and not to a run's config."""
NOT_ONE_RUN = BAD_STUDY(
    "this file is a study, and not one run",
    STUDY,
    help="use `shapewright study FILE`, or pick a run with `study.task=NAME study.method=NAME`",
)


def is_study(document: Document) -> bool:
    """Returns whether a file has a study. A run's own config has only the names of its pair."""
    section = document.values.get(STUDY)
    if not isinstance(section, dict):
        return False
    return bool({"tasks", "methods"} & section.keys()) or not {"task", "method"} & section.keys()


def included_study(document: Document) -> Fault:
    """Returns the Fault for a study's file that another file lists in its `defaults`."""
    fix = "move the keys that both files need into a third, and include that one in both"
    message = "a file with a study cannot be included in another"
    return Fault(BAD_STUDY(message, help=fix, origin=document.origins.get(STUDY)))


def selected_entries(document: Document, overrides: Sequence[Override]) -> list[Document]:
    """Returns the entries that `study.task=` and `study.method=` name, or `[]` if neither does."""
    given = {o.key_or_group: o for o in overrides if o.key_or_group in SELECTORS}
    if not (given and is_study(document)):
        return []
    entries = []
    for selector, section in SELECTORS.items():
        if selector not in given or given[selector].is_sweep_override():
            raise Fault(BAD_STUDY(f"a run of a study needs one `{selector}=NAME`"))
        name, known = (
            str(given[selector].value()),
            dict(children(select(document.values, f"{STUDY}.{section}"))),
        )
        if name not in known:
            origin, fix = (
                origin_of(given[selector].input_line or ""),
                suggest(name, map(str, known)),
            )
            raise Fault(BAD_STUDY(f"`{STUDY}.{section}` has no `{name}`", help=fix, origin=origin))
        prefix = f"{STUDY}.{section}.{name}."
        values = {key: value for key, value in children(known[name]) if key != OWN_KEYS[section]}
        origins = {
            k.removeprefix(prefix): o for k, o in document.origins.items() if k.startswith(prefix)
        }
        entries.append(Document(values, origins))
    return entries
