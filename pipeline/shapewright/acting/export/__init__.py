"""One group's policy as a module of plain tensors, and as an ONNX or a torch.export file."""

from shapewright.acting.export.files import exported
from shapewright.acting.export.module import PolicyModule, Signature, sampling_choice
from shapewright.acting.export.verification import policy_module

__all__ = ["PolicyModule", "Signature", "exported", "policy_module", "sampling_choice"]
