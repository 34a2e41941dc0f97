"""MkDocs hooks. They add the README, the changelog and the source files that pages link to."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

_ROOT = Path(__file__).parents[1]
_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")
"""A link from a page of `docs/` to a file or a folder outside it."""


def on_files(files: Files, config: Any) -> Files:
    for name, page in _PAGES.items():
        text = (_ROOT / name).read_text(encoding="utf-8")
        text = (
            re.sub(r"\]\((?!\w+:|#)", "](../", text).replace("../docs/", "").replace('"docs/', '"')
        )
        files.append(File.generated(config, page, content=text))
    texts = [page.content_string for page in files.documentation_pages()]
    for path in {path for text in texts for path in _OUTSIDE.findall(text)} - _PAGES.keys():
        content, hidden = _listing(_ROOT / path), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, _page_of(path), content=content, inclusion=hidden))
    return files


def on_page_markdown(markdown: str, **context: Any) -> str:
    return _OUTSIDE.sub(lambda link: f"]({_page_of(link[1])}", markdown)


def _page_of(path: str) -> str:
    return _PAGES.get(path, f"source-{path.replace('/', '-')}.md")


def _listing(path: Path) -> str:
    """Returns a page that shows a file, or a folder's source files."""
    inside = (file for suffix in ("py", "yaml", "toml") for file in path.rglob(f"*.{suffix}"))
    blocks = [
        f"## `{file.relative_to(_ROOT)}`\n\n````{file.suffix[1:]}\n{file.read_text('utf-8')}````"
        for file in (sorted(inside) if path.is_dir() else [path])
    ]
    return "\n\n".join([f"# {path.name}", *blocks])
