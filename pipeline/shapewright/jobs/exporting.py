"""Writes one group's trained policy as a file that runs without Shapewright."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_EXPORT, MACHINE_LACKS
from shapewright.jobs.trained import PolicySource
from shapewright.outputs import atomic_write, naming_failure

if TYPE_CHECKING:
    from shapewright.runtime.export import Signature

_PACKAGES = {".onnx": ("onnx", "onnxscript", "onnxruntime"), ".pt2": ()}
"""The packages that each format needs."""


def export_policy(source: PolicySource, path: Path, group: str | None) -> "Signature":
    """Writes one group's greedy policy. Returns the file's inputs and outputs."""
    if path.suffix not in _PACKAGES:
        message = f"a policy cannot be written as `{path.name}`"
        raise Fault(CANNOT_EXPORT(message, help=f"end its name in {listing(_PACKAGES, 'or')}"))
    for name in _PACKAGES[path.suffix]:
        if find_spec(name) is None:
            message = f"this needs the package `{name}`, which is not installed"
            fix = f"run `pip install {' '.join(_PACKAGES[path.suffix])}`"
            raise Fault(MACHINE_LACKS(message, help=fix))
    on_cpu = replace(source, plan=source.plan.model_copy(update={"device": "cpu"}))
    policy = on_cpu.learners().policy
    from shapewright.runtime.export import exported

    content, signature = exported(policy, policy.group_named(group), path.suffix)
    with naming_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    return signature
