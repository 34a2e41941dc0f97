"""Writes one group's trained policy as a file that runs without Shapewright."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_EXPORT, MACHINE_LACKS
from shapewright.outputs import Output
from shapewright.runs.trained import PolicySource
from shapewright.shapes import Specs

_PACKAGES = {".onnx": ("onnx", "onnxscript", "onnxruntime"), ".pt2": ()}
"""The packages that each format needs."""
_ABSOLUTE_FOLDER = re.compile(r"""(?:^|(?<=[\s,='"])|(?<=file://))(?:/|[A-Za-z]:[/\\]).*[/\\]""")


@dataclass(frozen=True)
class Exported:
    """A file that `export` has written."""

    path: Path
    group: str
    inputs: Specs
    outputs: Specs
    """Both are by name and in order. Axis 0 may have any size."""
    samples: bool
    """Whether the file samples its actions. Otherwise it is greedy."""
    wrappers: list[dict[str, Any]]
    """The `env.wrappers` that the file needs around the env, innermost first."""


def export_policy(
    source: PolicySource, path: Path | None, group: str | None, *, sample: bool | None = None
) -> Exported:
    """Writes a group's policy, by default into the run's folder and as the run's record says."""
    suffix = path.suffix if path else ".onnx"
    if path and suffix not in _PACKAGES:
        message = f"a policy cannot be written as `{path.name}`"
        raise Fault(CANNOT_EXPORT(message, help=f"end its name in {listing(_PACKAGES, 'or')}"))
    for name in _PACKAGES[suffix]:
        if find_spec(name) is None:
            message = f"this needs the package `{name}`, which is not installed"
            fix = f"run `pip install {' '.join(_PACKAGES[suffix])}`"
            raise Fault(MACHINE_LACKS(message, help=fix))
    on_cpu = replace(source, plan=source.plan.model_copy(update={"device": "cpu"}))
    policy = on_cpu.learners(1).policy
    group = policy.group_named(group)
    output = _output(source, path, group)
    output.require_free()
    from shapewright.acting.export import exported, sampling_choice

    samples = sampling_choice(policy, group, sample)
    wrappers = _wrappers(source)
    metadata = {"group": group, "samples": samples, "wrappers": _without_folders(wrappers)}
    content, signature = exported(policy, group, suffix, sample=samples, metadata=metadata)
    output.write(content)
    return Exported(output.path, group, *signature, samples, wrappers)


def _output(source: PolicySource, path: Path | None, group: str) -> Output:
    """Returns the named file, or else the first free one of the default names."""
    assert source.folder is not None
    subject = f"policy of {group} in run {source.folder.outcome().wandb_id}"
    output = Output(path or source.folder.path / "policy.onnx", subject)
    if path or output.is_free():
        return output
    return Output(output.path.with_stem(f"policy-{group}"), subject).or_numbered()


def _wrappers(source: PolicySource) -> list[dict[str, Any]]:
    """Returns the wrappers as the config shows them, with environment variables left unread."""
    wrappers = source.config.shown("env").get("wrappers") or []
    return [
        {"target": wrapper["target"], "args": wrapper.get("args") or {}} for wrapper in wrappers
    ]


def _without_folders(value: Any) -> Any:
    """Shortens each absolute path to its last part, since the file is meant to be shared."""
    if isinstance(value, Mapping):
        return {_without_folders(key): _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_folders, value))
    return _ABSOLUTE_FOLDER.sub(".../", value) if isinstance(value, str) else value
