from functools import cache

import pytest


@pytest.fixture(autouse=True, scope="session")
def _one_list_of_onnx_operators():
    """Torch has onnxscript list its operators anew for each export, which takes half a second."""
    from torch.onnx._internal.exporter._registration import onnxscript_apis

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxscript_apis, "get_torchlib_ops", cache(onnxscript_apis.get_torchlib_ops))
        yield
