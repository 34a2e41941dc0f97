"""Opens torch's key-value store, and restricts a single-machine run to the loopback interface."""

import socket
import sys
from contextlib import AbstractContextManager
from datetime import timedelta

import torch.distributed as dist

from shapewright import machine
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import PROCESS_FAILED


def store_at(host: str, port: int, seconds: float, listener: socket.socket | None) -> dist.Store:
    """Connects to the store at `host:port`. Given a `listener`, this process also serves it."""
    try:
        return dist.TCPStore(
            host,
            port,
            is_master=listener is not None,
            timeout=timedelta(seconds=seconds),
            wait_for_workers=False,
            master_listen_fd=listener.detach() if listener else None,
        )
    except dist.DistError as error:
        message = f"process 0 cannot be reached at `{host}:{port}`"
        raise Fault(PROCESS_FAILED(message, notes=str(error).splitlines()[:1])) from None


def on_loopback() -> AbstractContextManager[None]:
    """Returns a context in which Gloo and NCCL listen only on the loopback interface."""
    name = "lo" if sys.platform == "linux" else "lo0"
    return machine.environment(GLOO_SOCKET_IFNAME=name, NCCL_SOCKET_IFNAME=name)
