"""One group's greedy policy as a module of plain tensors, and as an ONNX or a torch.export file."""

from shapewright.runtime.export.files import exported, greedy_module
from shapewright.runtime.export.module import GreedyModule, Signature

__all__ = ["GreedyModule", "Signature", "exported", "greedy_module"]
