"""Functions of one tensor. They count axes from the end, so any batch axes pass through."""

from torch import Tensor

from shapewright.runtime.tensors import torch_dtype
from shapewright.shapes import DType


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor.to(torch_dtype(dtype))
