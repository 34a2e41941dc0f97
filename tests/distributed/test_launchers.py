"""What a launcher's variables mean. No test here opens a socket."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from launching import as_slurm, as_torchrun
from shapewright.backend.rendezvous import on_loopback
from shapewright.runs.distributed import startup
from shapewright.runs.distributed.launchers import launched

SLURM, TORCHRUN = as_slurm(0, 2, 29500), as_torchrun(0, 2, 29500)


@pytest.fixture
def set_variables(monkeypatch):
    return lambda variables: [monkeypatch.setenv(k, str(v)) for k, v in variables.items()]


@pytest.mark.parametrize(
    ("variables", "bound", "reached"),
    [
        (SLURM, "127.0.0.1", "127.0.0.1"),
        (SLURM | TORCHRUN, "127.0.0.1", "127.0.0.1"),
        (TORCHRUN | {"LOCAL_WORLD_SIZE": 2}, "127.0.0.1", "127.0.0.1"),
        (SLURM | {"SLURM_STEP_NUM_NODES": 2}, "", "node.invalid"),
    ],
)
def test_a_single_node_ignores_master_addr(variables, bound, reached, set_variables, monkeypatch):
    set_variables(variables | {"MASTER_ADDR": "node.invalid"})
    monkeypatch.setattr("socket.create_server", create_server := Mock())
    monkeypatch.setattr("shapewright.backend.rendezvous.store_at", store_at := Mock())
    monkeypatch.setattr("torch.distributed.PrefixStore", Mock())
    startup._launchers_store.__wrapped__()
    create_server.assert_called_once_with((bound, 29500))
    assert store_at.call_args.args[:2] == (reached, 29500)


def test_a_clusters_interface_does_not_take_a_single_node_off_loopback(set_variables):
    set_variables({"GLOO_SOCKET_IFNAME": "ib0", "NCCL_SOCKET_IFNAME": "ib0"})
    with on_loopback():
        assert os.environ["GLOO_SOCKET_IFNAME"] == os.environ["NCCL_SOCKET_IFNAME"] in ("lo", "lo0")


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
@pytest.mark.parametrize(("task_variables", "size"), [({}, None), ({"WANDB_SWEEP_ID": "a"}, 2)])
def test_tasks_share_a_run_only_if_one_agent_has_called_srun(task_variables, size, set_variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["/bin/sh", "-c", "echo; read _"], env=task_variables, **pipes) as task:
        task.stdout.readline()
        set_variables(SLURM | {"SLURM_TASK_PID": task.pid, "WANDB_SWEEP_ID": "a"})
        assert getattr(launched(), "size", None) == size
