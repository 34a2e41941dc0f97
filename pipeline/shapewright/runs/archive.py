"""Writes what a run needs in order to be opened again: its config, code and provenance."""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from itertools import count
from pathlib import Path

from shapewright.config import Config
from shapewright.config.snapshot import as_one_file
from shapewright.diagnostics import Fault
from shapewright.outputs import naming_failure, write_text
from shapewright.plan import Plan
from shapewright.runs import trust
from shapewright.runs.folder import CODE, CONFIG, PROVENANCE, Outcome, RunFolder
from shapewright.runs.locking import BORROWED_FILES, foreign_file, refuse_used_folder
from shapewright.runs.provenance import Provenance, git_state, start_of, variable_digests
from shapewright.runs.signing import key_id
from shapewright.tracking.run_files import OUTCOME, PLAN, is_checkpoint
from shapewright.usercode import copies
from shapewright.usercode.discovery import (
    NO_CODE,
    Module,
    find_sources,
    holds_secrets,
    imported_by,
    is_users,
)

_late_imports: dict[tuple[str, ...], set[str]] = defaultdict(set)
"""The user's modules that were imported only at run time, which a run must also copy to `code/`.

The key is the config's folder and the code it names. Later runs in this process reuse the entry.
"""


class RunArchive:
    """Writes a run's config, provenance and copy of the user's code. The caller locks the folder.

    Each file is signed with the user's key before it is written, so a killed run needs no
    `--trust`. Another user's run is never signed. An altered run is signed again with `--trust`.
    """

    def __init__(self, folder: RunFolder, config: Config, *, is_new: bool = False) -> None:
        self.folder, self._config = folder, config
        self._uses_current_code = config.value("code") == "current"
        self._provenance = None if is_new else folder.provenance()
        signer = self._provenance.key_id if self._provenance else None
        is_vouched_for = trust.is_trusting() and signer in (None, key_id())
        with_code = not self._uses_current_code
        is_accepted = is_new or is_vouched_for
        self._signs = is_accepted or not trust.distrust_reason(folder, with_code=with_code)
        self._late_names = _late_imports[*config.folders[:1], *imported_by(config.resolved.values)]
        self._inspected = set(sys.modules)

    def begin(
        self,
        plan: Plan,
        outcome: Outcome,
        cwd: str,
        file: Path | None,
        overrides: Sequence[str],
        shared: Mapping[str, Module] | None = None,
    ) -> None:
        """Writes a new run's outcome, provenance, code and config, so that it can be resumed.

        `shared` holds the user's modules as a sweep read them, to copy instead of today's files.
        """
        folder, folders = self.folder, (*self._config.folders, cwd)
        refuse_used_folder(folder.path)
        sources = self._current_sources(shared)
        self._remove_failed_run(needs_code=bool(sources))
        place = str(folder.path.absolute())
        folder.write_outcome(outcome, folders=folders, place=place, has_provenance=True)
        git = git_state(Path(folders[0]), [*_files_of(sources), *filter(None, [file])])
        command = ["shapewright", *([os.path.relpath(file, cwd)] if file else []), *overrides]
        start = start_of(self._config, command).model_copy(update={"git": git})
        self._provenance = Provenance(**dict(start), key_id=key_id())
        self._sign({OUTCOME: trust.outcome_content(folder.outcome())})
        self._write_code(sources)
        self.write_config(plan)

    def resume(self, command: Sequence[str], frames: int) -> None:
        """Adds a resume to `provenance.json`. With `code=current`, copies the user's code anew."""
        folder, start = self.folder, start_of(self._config, command, frames)
        is_first = not folder.outcome().has_provenance
        if is_first and any(os.path.lexists(folder.path / name) for name in (PROVENANCE, CODE)):
            return  # the run predates these files, so they are the user's
        if is_first and self._signs:
            overrides = folder.outcome().overrides
            self._provenance = Provenance(command=overrides, versions={}, key_id=key_id())
        if self._provenance is None:
            return
        parts = trust.signed_parts(folder)
        if self._uses_current_code:  # the old copy is set aside without having been verified
            parts.pop(CODE, None)
        self._sign(parts)
        folder.write_outcome(folder.outcome(), has_provenance=True)
        if is_first or self._uses_current_code:
            self._uses_current_code, folders = True, self._config.folders
            sources = self._current_sources()
            git = git_state(Path(folders[0]), _files_of(sources)) if folders else None
            start = start.model_copy(update={"git": git, "code": "current"})
            self._set_copy_aside(frames, needs_code=bool(sources))
            self._write_code(sources)
        elif self._signs:  # an override may name a script that the run has not had so far
            with suppress(Fault):
                self._extend_copy(self._current_sources(self._copied_modules()))
        self._update(resumed=(*self._provenance.resumed, start))

    def write_config(self, plan: Plan, dataset_digest: int | None = None) -> None:
        """Writes `config.yaml`, and stores signatures of it and of `plan` in the provenance."""
        text = as_one_file(self._config, plan.dataset.source.path if plan.dataset else None)
        self._sign({CONFIG: trust.text_content(text), PLAN: trust.plan_content(plan)})
        if self._signs:
            digest = None if dataset_digest is None else f"{dataset_digest:x}"
            self._update(variables=variable_digests(self._config), dataset_digest=digest)
        write_text(self.folder.path / CONFIG, text)

    def with_copy(self, plan: Plan) -> Plan:
        """Returns the Plan, set to import the user's modules from the run's `code/` folder."""
        is_renewed = self._provenance is not None or not self._uses_current_code
        if plan.folders == NO_CODE or not (self.folder.outcome().has_copy and is_renewed):
            return plan
        folders = dict.fromkeys([*plan.folders, str(self.folder.code.absolute())])
        return plan.with_folders(list(folders))

    def write_source_run(self, weights: Path, plan: Plan, sources: Mapping[str, Module]) -> None:
        """Writes a source run's code and Plan beside the copy of its weights."""
        self._write_copy(sources, weights.with_suffix(""))
        text, path = plan.model_dump_json(), weights.with_suffix(".json")
        self._sign({self._name(path): trust.text_content(text)})
        write_text(path, text)

    def add_late_imports(self) -> None:
        """Copies into the run's `code/` any user modules imported since the run began."""
        if self._signs and self._provenance and self.folder.outcome().has_copy:
            new_names = sys.modules.keys() - self._inspected
            self._inspected |= new_names
            self._late_names.update(filter(_is_users_source, new_names))
            if self._late_names and (missing := self._late_names - self._copied_modules().keys()):
                self._extend_copy(_imported_sources(missing))

    def _current_sources(self, known: Mapping[str, Module] | None = None) -> dict[str, Module]:
        """Reads the user's modules that the config imports, by name, reusing the `known` ones."""
        folders = [path for path in self._config.folders if not copies.is_copy(path)]
        try:
            return find_sources(imported_by(self._config.resolved.values), folders, known=known)
        except Fault:
            if not self._uses_current_code:
                raise
            return {}

    def _copied_modules(self) -> dict[str, Module]:
        return copies.read_copy(self.folder.code) if self.folder.outcome().has_copy else {}

    def _extend_copy(self, sources: Mapping[str, Module]) -> None:
        copied = self._copied_modules()
        if sources.keys() - copied.keys() and (copied or not os.path.lexists(self.folder.code)):
            self._write_code({**sources, **copied})

    def _write_code(self, sources: Mapping[str, Module]) -> None:
        self._write_copy(sources, self.folder.code)
        self._update(code_digest=copies.digest_of(sources))
        self.folder.write_outcome(self.folder.outcome(), has_copy=bool(sources))

    def _write_copy(self, sources: Mapping[str, Module], folder: Path) -> None:
        if sources:
            files = copies.as_files(sources, folder)
            self._sign({self._name(folder): trust.copy_content(files[copies.MANIFEST], sources)})
            copies.write_files(files, folder)

    def _set_copy_aside(self, frames: int, *, needs_code: bool) -> None:
        """Renames the run's `code/` to `code-until-FRAMES`, to make room for a new copy."""
        code, name = self.folder.code, f"{CODE}-until-{frames}"
        if copies.is_copy(code):
            paths = (code.with_name(f"{name}-{n}" if n > 1 else name) for n in count(1))
            with naming_failure(code):
                code.rename(next(path for path in paths if not os.path.lexists(path)))
        elif needs_code and os.path.lexists(code):
            raise foreign_file(code)

    def _remove_failed_run(self, *, needs_code: bool) -> None:
        """Removes the files of an earlier run that failed to start here, except any edited code."""
        if (folder := self.folder).has_begun:
            folder.remove_error()
            source_files = list(folder.path.glob(BORROWED_FILES))
            stale = [folder.path / CONFIG, folder.path / PLAN, *filter(Path.is_file, source_files)]
            stale += filter(is_checkpoint, folder.checkpoints.glob(f"{0:09}.pt"))
            is_unedited = not trust.distrust_reason(folder)
            with naming_failure(folder.path):
                for path in stale:
                    path.unlink(missing_ok=True)
                if is_unedited:
                    for copy in filter(copies.is_copy, [folder.code, *source_files]):
                        _remove_copy(copy)
        self._set_copy_aside(0, needs_code=needs_code)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder.path).as_posix()

    def _sign(self, parts: Mapping[str, bytes]) -> None:
        if self._signs and self._provenance:
            new = (trust.signature(self.folder, *part) for part in parts.items())
            signatures = dict.fromkeys([*self._provenance.signatures, *filter(None, new)])
            self._update(signatures=tuple(signatures))

    def _update(self, **fields: object) -> None:
        if self._provenance:
            self._provenance = self._provenance.model_copy(update=fields)
            write_text(self.folder.path / PROVENANCE, self._provenance.model_dump_json(indent=1))


def _files_of(sources: Mapping[str, Module]) -> list[Path]:
    return [module.path for module in sources.values() if module.text]


def _remove_copy(folder: Path) -> None:
    """Deletes a run's copy of the user's code, but no file that its manifest does not list."""
    with suppress(Fault):
        files = [module.copy for module in copies.read_copy(folder).values() if module.copy]
        for path in (*files, folder / copies.MANIFEST):
            path.unlink()
    for parent, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()


def _is_users_source(name: str) -> bool:
    """Returns whether an imported module is the user's, and may be copied."""
    loader = getattr(getattr(sys.modules.get(name), "__spec__", None), "loader", None)
    path = loader.path if type(loader) is SourceFileLoader else None
    return is_users(name, path) and not holds_secrets(name)


def _imported_sources(names: Collection[str]) -> dict[str, Module]:
    """Returns the source of the named imported modules, and of the user modules that they use."""
    roots = []
    for name in sys.modules.keys() & names:
        file = Path(str(sys.modules[name].__file__))
        roots.append(str(file.parents[name.count(".") + (file.stem == "__init__")]))
    return find_sources(names, roots)
