"""What processes can send each other, and how an NCCL call that stalls is ended."""

import os
import socket
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
import torch
import torch.distributed as dist

from pretend_cuda import pretend_cuda
from shapewright import Fault
from shapewright.backend import collectives
from shapewright.backend.messages import decode, encode
from shapewright.backend.rendezvous import Member, Rendezvous, on_loopback, store_at


def test_plain_data_keeps_its_types():
    value = {1: (None, True, "é"), "1": [float("inf"), {2}, b"\0"], (0, 1): Counter({3: 2})}
    assert repr(decode(*encode([value, torch.int8, {}]))) == repr([value, torch.int8, {}])


def test_tensors_keep_their_shapes_dtypes_and_values():
    tensors = [
        torch.tensor([True, False, True]),
        torch.tensor(0.1, dtype=torch.float64),
        torch.arange(6).view(2, 3).T,
        torch.zeros(0, 3),
        torch.ones(1, dtype=torch.bfloat16).expand(3),
    ]
    torch.testing.assert_close(decode(*encode(tensors)), tensors, rtol=0, atol=0)


def test_other_objects_are_not_sent():
    with pytest.raises(TypeError, match="Path` cannot be sent"):
        encode({"folder": Path()})


@contextmanager
def with_nccl(nccl, work):
    """A group of one process, whose NCCL calls return `work`."""

    def new_group(**_):
        nccl.variables = {name: text for name, text in os.environ.items() if "TORCH_NCCL" in name}
        return nccl

    listener = socket.create_server(("127.0.0.1", 0))
    store = store_at("127.0.0.1", listener.getsockname()[1], 60, listener)
    calls = {"is_nccl_available": lambda: True, "all_reduce": lambda *_, **__: work}
    with (
        on_loopback(),
        Rendezvous(store, Member(0, 1, 0), 60) as rendezvous,
        collectives.connected(rendezvous),
        pretend_cuda(),
        patch.multiple(dist, new_group=new_group, **calls),
        patch("torch.cuda.get_device_properties"),
    ):
        collectives.use_device(torch.device("cuda"))
        rendezvous.timeout = 0.05
        yield


@pytest.mark.parametrize(
    ("work", "said"),
    [
        ({"is_completed.return_value": False}, r"has not finished in 0\.05 s"),
        ({"wait.side_effect": dist.DistBackendError("remote error")}, "remote error"),
    ],
)
def test_an_nccl_call_that_stalls_or_fails_raises_and_is_aborted(work, said):
    with pytest.raises(Fault, match=said), with_nccl(nccl := Mock(), Mock(**work)):
        collectives.sum_over_processes(torch.ones(2, device="cuda"))
    nccl.abort.assert_called_once()
    assert nccl.variables["TORCH_NCCL_ASYNC_ERROR_HANDLING"] == "0"
