"""A script that compiles one graph with PyTorch's AOTInductor: `inductor.py PACKAGE.pt2`.

It reads the graph's code and its inputs' layouts from `PACKAGE.job`. All uses of Inductor's private
interface are in this file, whose text is a part of the cache's key.
"""

import gc
import math
import pickle
import sys
from functools import reduce
from pathlib import Path
from typing import Any

gc.disable()  # the process is short, and collecting would take a fifth of its time

import torch  # noqa: E402
from torch import Tensor  # noqa: E402
from torch._inductor import aot_compile  # noqa: E402
from torch._inductor.ir import TensorBox  # noqa: E402
from torch._inductor.lowering import lowerings  # noqa: E402
from torch._inductor.mkldnn_ir import LinearUnary  # noqa: E402
from torch._inductor.package.package import package_aoti  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

aten = torch.ops.aten
_SMALL_PRODUCT = 1_200_000
"""Below this many multiplications, the fixed cost of a call to oneDNN exceeds its gain."""
_TANH_LIMIT = 8.5
_TANH_ABOVE = (1.433302789e-08, 2.129938746e-05, 3.537078757e-03, 1.341585964e-01, 1.0)
_TANH_BELOW = (8.171889852e-07, 3.353772706e-04, 2.603449189e-02, 4.674918589e-01, 1.0)
"""A minimax fit of `tanh(x) / x` by a ratio of polynomials in `x * x`, highest power first."""
_OPTIONS = {
    "aot_inductor.package": True,
    # Each of these would cost seconds, and saves nothing for a single small graph.
    "aot_inductor.precompile_headers": False,
    "aot_inductor.compile_wrapper_opt_level": "O0",
    "cpp_cache_precompile_headers": False,
    "cpp.vec_isa_ok": True,
    "cpp.enable_floating_point_contract_flag": "fast",
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "compile_threads": 1,
}


def tanh(x: Tensor) -> Any:
    """Returns `tanh(x)` to within 4e-7, several times faster than torch's kernel for the CPU."""
    if x.dtype != torch.float32:
        return NotImplemented
    x = x.clamp(-_TANH_LIMIT, _TANH_LIMIT)
    square = x * x

    def polynomial(coefficients: tuple[Any, ...]) -> Any:
        return reduce(lambda total, coefficient: total * square + coefficient, coefficients)

    return (x * polynomial(_TANH_ABOVE) / polynomial(_TANH_BELOW)).clamp(-1, 1)


def tanh_(x: Tensor) -> Any:
    return x.copy_(tanh(x)) if x.dtype == torch.float32 else NotImplemented


def norms(tensors: list[Tensor], order: float = 2, **options: Any) -> list[Tensor]:
    return [torch.linalg.vector_norm(tensor, order, **options) for tensor in tensors]


def product(left: Tensor, right: Tensor) -> Any:
    """Returns `left @ right` from oneDNN, unless the matrices are too small to gain."""
    if left.numel() * right.shape[1] < _SMALL_PRODUCT or left.dtype != torch.float32:
        return NotImplemented
    return torch.ops.mkldnn._linear_pointwise(left, right.t(), None, "none", [], "")


def linear(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    """Adds the bias after the product, where it is fused with the activation and needs no copy."""
    return NotImplemented if scales else left @ right + bias


def decompositions() -> dict[Any, Any]:
    table: dict[Any, Any] = {aten.tanh.default: tanh, aten.tanh_.default: tanh_}
    table |= {aten._foreach_norm.Scalar: norms, aten.addmm.default: linear}
    cpu = torch.cpu.get_capabilities()
    # On AMD's processors MKL leaves AVX-512 unused, and oneDNN multiplies twice as fast.
    if "AMD" in cpu["cpu_name"] and cpu.get("avx512_f") and torch.backends.mkldnn.is_available():
        # Inductor's own rule for this operator insists on constant weights.
        lowerings[torch.ops.mkldnn._linear_pointwise.default] = lambda *arguments: TensorBox.create(
            LinearUnary.create(*arguments)
        )
        table[aten.mm.default] = product
    return table


def main(package: Path) -> None:
    code, layouts, threads = pickle.loads(package.with_suffix(".job").read_bytes())
    namespace: dict[str, Any] = {"torch": torch, "device": torch.device, **vars(math)}
    exec(code, namespace)
    inputs = [torch.empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in layouts]
    with torch.no_grad():
        trace = make_fx(lambda *x: namespace["forward"](None, *x), decompositions(), "fake")
        options = _OPTIONS | {"cpp.threads": threads}
        files: Any = aot_compile(trace(*inputs), tuple(inputs), options=options)
    package_aoti(str(package), files)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except Exception as error:
        lines = str(error).splitlines()
        sys.exit(next((line for line in lines if "error" in line), f"{error!r:.300}"))
