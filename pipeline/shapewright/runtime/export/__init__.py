"""One group's policy as a module of plain tensors, and as an ONNX or a torch.export file."""

from shapewright.runtime.export.files import exported
from shapewright.runtime.export.module import PolicyModule, Signature, sampling_choice
from shapewright.runtime.export.verification import policy_module

__all__ = ["PolicyModule", "Signature", "exported", "policy_module", "sampling_choice"]
