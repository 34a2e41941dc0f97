"""Writes what a run needs in order to be opened again: its config, code and provenance."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from itertools import count
from pathlib import Path
from typing import ClassVar

from shapewright.config import Config
from shapewright.config.snapshot import as_one_file
from shapewright.diagnostics import Fault
from shapewright.outputs import naming_failure, write_text
from shapewright.plan import Plan
from shapewright.runs.folder import (
    CODE,
    CONFIG,
    Outcome,
    RunFolder,
    copy_content,
    plan_content,
    text_content,
)
from shapewright.runs.locking import BORROWED_FILES, foreign_file, refuse_used_folder
from shapewright.runs.provenance import (
    PROVENANCE,
    Provenance,
    git_state,
    start_of,
    variable_digests,
)
from shapewright.runs.signing import key_id
from shapewright.runs.trust import is_trusting
from shapewright.tracking.checkpoint_files import is_checkpoint
from shapewright.tracking.jsonl import PLAN
from shapewright.usercode.copies import (
    MANIFEST,
    as_files,
    digest_of,
    is_copy,
    read_copy,
    write_files,
)
from shapewright.usercode.discovery import (
    NO_CODE,
    Module,
    find_sources,
    holds_secrets,
    imported_by,
    is_users,
)


class Keeper:
    """Writes a run's config and code, and signs each file before it is written.

    So a run that is killed at any moment is still trusted. Another user's run stays unsigned.
    One that the user has altered is signed again if it is resumed with `--trust`. The caller holds
    the folder's lock.
    """

    _late_modules: ClassVar[dict[tuple[str, ...], set[str]]] = {}
    """What earlier runs of this process have imported as they ran, by their config's targets."""

    def __init__(self, folder: RunFolder, config: Config, *, is_new: bool = False) -> None:
        self.folder, self._config = folder, config
        self._wants_current = config.value("code") == "current"
        self._provenance = None if is_new else folder.provenance()
        signer = self._provenance.key_id if self._provenance else None
        is_vouched_for = is_trusting() and signer in (None, key_id())
        self._is_own = (
            is_new or is_vouched_for or not folder.distrust(with_code=not self._wants_current)
        )
        self._known_modules = set(sys.modules)

    def begin(
        self,
        plan: Plan,
        outcome: Outcome,
        cwd: str,
        file: Path | None,
        overrides: Sequence[str],
        shared: Mapping[str, Module] | None = None,
    ) -> None:
        """Starts a new run. From here on it can be resumed.

        `shared` has the modules of a sweep as they were at its launch, which go before today's.
        """
        folder, folders = self.folder, (*self._config.folders, cwd)
        refuse_used_folder(folder.path)
        sources = self._current_sources(shared)
        self._remove_failed_run(needs_code=bool(sources))
        place = str(folder.path.absolute())
        folder.note(outcome, folders=folders, place=place, has_provenance=True)
        used = [*(each.path for each in sources.values() if each.text), *filter(None, [file])]
        git = git_state(Path(folders[0]), used)
        command = ["shapewright", *([os.path.relpath(file, cwd)] if file else []), *overrides]
        start = start_of(self._config, command).model_copy(update={"git": git})
        self._provenance = Provenance(**dict(start), key_id=key_id())
        self._sign(folder.signed_parts(only_folders=True))
        self._write_code(sources)
        self.keep(plan)

    def resume(self, command: Sequence[str], frames: int) -> None:
        """Records a resumption. It renews the copy with `code=current`, or makes the first one."""
        folder, start = self.folder, start_of(self._config, command, frames)
        is_first = not folder.outcome().has_provenance
        if is_first and any(os.path.lexists(folder.path / name) for name in (PROVENANCE, CODE)):
            return  # the user has put files of these names into an earlier release's run
        if is_first and self._is_own:
            self._provenance = Provenance(
                command=folder.outcome().overrides, versions={}, key_id=key_id()
            )
        if self._provenance is None:
            return
        parts = folder.signed_parts()
        if self._wants_current:  # the old copy is set aside without having been verified
            parts.pop(CODE, None)
        self._sign(parts)
        folder.note(folder.outcome(), has_provenance=True)
        if is_first or self._wants_current:
            self._wants_current, places = True, self._config.folders
            sources = self._current_sources()
            git = places and git_state(
                Path(places[0]), [s.path for s in sources.values() if s.text]
            )
            start = start.model_copy(update={"git": git or None, "code": "current"})
            self._set_copy_aside(frames, needs_code=bool(sources))
            self._write_code(sources)
        elif self._is_own:  # an override may name a script that the run has not had so far
            with suppress(Fault):
                self._extend_copy(self._current_sources(self._copied_modules()))
        self._update(resumed=(*self._provenance.resumed, start))

    def keep(self, plan: Plan, dataset_digest: int | None = None) -> None:
        """Writes the config, and signs it with the Plan that is about to be logged."""
        text = as_one_file(self._config, plan.dataset.source.path if plan.dataset else None)
        self._sign({CONFIG: text_content(text), PLAN: plan_content(plan)})
        if self._is_own:
            digest = None if dataset_digest is None else f"{dataset_digest:x}"
            self._update(variables=variable_digests(self._config), dataset_digest=digest)
        write_text(self.folder.path / CONFIG, text)

    def with_copy(self, plan: Plan) -> Plan:
        """Adds the run's copy to the Plan's folders, so that no later edit reaches the run."""
        is_renewed = self._provenance is not None or not self._wants_current
        if plan.folders == NO_CODE or not (self.folder.outcome().has_copy and is_renewed):
            return plan
        return plan.with_folders(
            [*dict.fromkeys([*plan.folders, str(self.folder.code.absolute())])]
        )

    def keep_borrowed(self, weights: Path, plan: Plan, sources: Mapping[str, Module]) -> None:
        """Writes the code and the Plan of another run's policy, beside the copy of its weights."""
        self._write_copy(sources, weights.with_suffix(""))
        text, path = plan.model_dump_json(), weights.with_suffix(".json")
        self._sign({self._name(path): text_content(text)})
        write_text(path, text)

    def add_late_modules(self) -> None:
        """Adds the user's modules that the run has imported by a computed name, since it began."""
        if not (self._is_own and self._provenance and self.folder.outcome().has_copy):
            return
        late = self._late_modules.setdefault(
            (*self._config.folders[:1], *imported_by(self._config.resolved.values)), set()
        )
        for name in sys.modules.keys() - self._known_modules:
            self._known_modules.add(name)
            loader = getattr(getattr(sys.modules.get(name), "__spec__", None), "loader", None)
            is_file = type(loader) is SourceFileLoader
            if (
                is_file
                and is_users(name, getattr(loader, "path", None))
                and not holds_secrets(name)
            ):
                late.add(name)
        if late and (missing := late - self._copied_modules().keys()):
            homes = [_import_root(name) for name in missing if name in sys.modules]
            self._extend_copy(find_sources(missing, homes))

    def _current_sources(self, known: Mapping[str, Module] | None = None) -> dict[str, Module]:
        """With `code=current`, code past the limit is not refused, and the run keeps no copy."""
        folders = [each for each in self._config.folders if not is_copy(each)]
        try:
            return find_sources(imported_by(self._config.resolved.values), folders, known=known)
        except Fault:
            if not self._wants_current:
                raise
            return {}

    def _copied_modules(self) -> dict[str, Module]:
        return read_copy(self.folder.code) if self.folder.outcome().has_copy else {}

    def _extend_copy(self, sources: Mapping[str, Module]) -> None:
        kept = self._copied_modules()
        if sources.keys() - kept.keys() and (kept or not os.path.lexists(self.folder.code)):
            self._write_code({**sources, **kept})

    def _write_code(self, sources: Mapping[str, Module]) -> None:
        self._write_copy(sources, self.folder.code)
        self._update(code_digest=digest_of(sources))
        self.folder.note(self.folder.outcome(), has_copy=bool(sources))

    def _write_copy(self, sources: Mapping[str, Module], folder: Path) -> None:
        if sources:
            files = as_files(sources, folder)
            self._sign({self._name(folder): copy_content(files[MANIFEST], sources)})
            write_files(files, folder)

    def _set_copy_aside(self, frames: int, *, needs_code: bool) -> None:
        """Renames the run's copy. A `code/` of the user's stays, or is refused if in the way."""
        code, name = self.folder.code, f"{CODE}-until-{frames}"
        if not is_copy(code):
            if needs_code and os.path.lexists(code):
                raise foreign_file(code)
        else:
            names = (code.with_name(f"{name}-{n}" if n > 1 else name) for n in count(1))
            with naming_failure(code):
                code.rename(next(each for each in names if not os.path.lexists(each)))

    def _remove_failed_run(self, *, needs_code: bool) -> None:
        """Removes what a run left that failed at its start. An edited copy of code is kept."""
        folder = self.folder
        if not folder.has_begun:
            stale, copies = [], []
        else:
            folder.remove_error()
            borrowed = list(folder.path.glob(BORROWED_FILES))
            stale = [folder.path / CONFIG, folder.path / PLAN, *filter(Path.is_file, borrowed)]
            stale += filter(is_checkpoint, folder.checkpoints.glob(f"{0:09}.pt"))
            copies = [] if folder.distrust() else [*filter(is_copy, [folder.code, *borrowed])]
        with naming_failure(folder.path):
            for path in stale:
                path.unlink(missing_ok=True)
            for copy in copies:
                _remove_copy(copy)
        self._set_copy_aside(0, needs_code=needs_code)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder.path).as_posix()

    def _sign(self, parts: Mapping[str, bytes]) -> None:
        if self._is_own and self._provenance:
            new = (self.folder.signature(name, content) for name, content in parts.items())
            signatures = dict.fromkeys([*self._provenance.signatures, *filter(None, new)])
            self._update(signatures=tuple(signatures))

    def _update(self, **fields: object) -> None:
        if self._provenance:
            self._provenance = self._provenance.model_copy(update=fields)
            write_text(self.folder.path / PROVENANCE, self._provenance.model_dump_json(indent=1))


def _import_root(name: str) -> str:
    """Returns the folder from which an imported module's name leads to its file."""
    file = Path(str(sys.modules[name].__file__))
    return str(file.parents[name.count(".") + (file.stem == "__init__")])


def _remove_copy(folder: Path) -> None:
    """Removes a copy's own files, and the folders that this leaves empty."""
    with suppress(Fault):
        for path in (*(each.copy for each in read_copy(folder).values()), folder / MANIFEST):
            if path:
                path.unlink()
    for parent, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()
