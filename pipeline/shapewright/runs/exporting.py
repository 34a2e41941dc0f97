"""Exports a trained policy to an ONNX or `torch.export` file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.outputs import Output
from shapewright.runs.importing import require_packages
from shapewright.runs.trained import PolicySource
from shapewright.shapes import Specs

_PACKAGES = {".onnx": ("onnx", "onnxscript", "onnxruntime"), ".pt2": ()}
"""The Python packages that `export` needs, by the file's suffix."""
_ABSOLUTE_FOLDER = re.compile(r"""(?:^|(?<=[\s,='"])|(?<=file://))(?:/|[A-Za-z]:[/\\]).*[/\\]""")


@dataclass(frozen=True)
class Exported:
    """A file that `export` has written."""

    path: Path
    group: str
    inputs: Specs
    outputs: Specs
    """The spec of each output of the file, by name and in order. Axis 0 is a batch of any size."""
    samples: bool
    """Whether the file samples its actions. Otherwise it is greedy."""
    wrappers: list[dict[str, Any]]
    """The `env.wrappers` that the file needs around the env, innermost first."""


def export_policy(
    source: PolicySource, path: Path | None, group: str | None, *, sample: bool | None
) -> Exported:
    """Writes a group's policy as `.onnx` or `.pt2`, by default to the run's `policy.onnx`."""
    suffix = path.suffix if path else ".onnx"
    if path and suffix not in _PACKAGES:
        message = f"a policy cannot be written as `{path.name}`"
        raise Fault(CANNOT_EXPORT(message, help=f"end its name in {listing(_PACKAGES, 'or')}"))
    require_packages(_PACKAGES[suffix])
    on_cpu = replace(source, plan=source.plan.model_copy(update={"device": "cpu"}))
    policy = on_cpu.learners(1).policy
    group = policy.group_named(group)
    assert source.folder is not None
    subject = f"policy of {group} in run {source.folder.outcome().wandb_id}"
    output = Output(path or source.folder.path / "policy.onnx", subject)
    if not (path or output.is_free()):
        output = Output(output.path.with_stem(f"policy-{group}"), subject).or_numbered()
    output.require_free()
    from shapewright.acting.export import exported, sampling_choice

    samples = sampling_choice(policy, group, sample)
    shown = source.config.printable_value("env").get("wrappers") or []  # hides variables' values
    wrappers = [{"target": entry["target"], "args": entry.get("args") or {}} for entry in shown]
    metadata = {"group": group, "samples": samples, "wrappers": _without_folders(wrappers)}
    content, signature = exported(policy, group, suffix, sample=samples, metadata=metadata)
    output.write(content)
    return Exported(output.path, group, *signature, samples, wrappers)


def _without_folders(value: Any) -> Any:
    """Returns nested data with each `/home/me/x` shortened to `.../x`, so that it can be shared."""
    if isinstance(value, Mapping):
        return {_without_folders(key): _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_folders, value))
    return _ABSOLUTE_FOLDER.sub(".../", value) if isinstance(value, str) else value
