"""Detects whether `torchrun`, Slurm or submitit has started this process as one of several."""

import os
import subprocess
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple
from zlib import crc32

from shapewright import linux, machine
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import PROCESS_FAILED
from shapewright.tracking.settings import SWEEP_ID, is_under_agent

LOOPBACK = "127.0.0.1"
_PORTS = range(20000, 30000)
"""Default ports for torch.distributed's key-value store, below the system's ephemeral range."""


class Launched(NamedTuple):
    """This process's rank among those that `torchrun` or Slurm started, overall and on its node."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    job: str | None
    """The scheduler's id for this start of the job. None under `torchrun`."""

    @property
    def is_on_one_node(self) -> bool:
        return self.size == self.local_size

    def address(self) -> tuple[str, int]:
        """Returns the host and port of torch.distributed's store. One node uses loopback."""
        port = os.environ.get("MASTER_PORT") or _PORTS[crc32(f"{self.job}".encode()) % len(_PORTS)]
        host = LOOPBACK if self.is_on_one_node else os.environ.get("MASTER_ADDR") or _first_node()
        return LOOPBACK if host in ("localhost", "::1") else host, int(port)


def launched() -> Launched | None:
    """Returns this process's rank under `torchrun`, Slurm or submitit, or None if it is alone."""
    task = _torchrun_task() or _local_submitit_task()
    if task is None and not _has_own_agent():
        task = _slurm_task()
    return task if task and task.size > 1 else None


def outside_launcher_group() -> AbstractContextManager[None]:
    """Returns a context in which a sweep's jobs each run alone, not as ranks of this Slurm job.

    Raises a Fault under `torchrun`, where every process would launch the whole sweep.
    """
    if (task := launched()) and task.job is None:
        message = "every process of `torchrun` would launch the whole sweep"
        fix = "start it alone, with `distributed.processes` or `hydra.launcher.tasks_per_node`"
        raise Fault(PROCESS_FAILED(message, help=fix))
    return machine.environment(SLURM_STEP_NUM_TASKS="1") if task else nullcontext()


def _torchrun_task() -> Launched | None:
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        return None
    local = int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    rank, size = _numbers("RANK", "WORLD_SIZE")
    if "LOCAL_WORLD_SIZE" not in os.environ and (task := _slurm_task()) and task.size == size:
        local = task.local_rank, task.local_size  # a batch script has exported Slurm's own ranks
    return Launched(rank, size, *local, None)


def _local_submitit_task() -> Launched | None:
    if not (job := os.environ.get("SUBMITIT_LOCAL_JOB_ID")):
        return None
    rank, size = _numbers("SUBMITIT_LOCAL_GLOBALID", "SUBMITIT_LOCAL_NTASKS")
    return Launched(rank, size, rank, size, job)


def _has_own_agent() -> bool:
    """Returns whether each Slurm task runs its own `wandb agent`, rather than sharing one."""
    with suppress(KeyError):
        at_start = linux.first_environment(os.environ["SLURM_TASK_PID"])
        if os.fsencode(f"{SWEEP_ID}={os.environ[SWEEP_ID]}") in at_start:
            return False
    return is_under_agent()


def _slurm_task() -> Launched | None:
    if "SLURM_STEP_NUM_TASKS" not in os.environ or "SLURM_PTY_PORT" in os.environ:
        return None  # with `srun --pty`, only the first task has a shell
    rank, local_rank = _numbers("SLURM_PROCID", "SLURM_LOCALID")
    size, nodes = _numbers("SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES")
    names = "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"
    job = ".".join(os.environ.get(name, "0") for name in names)
    return Launched(rank, size, local_rank, -(-size // nodes), job)


def _numbers(*names: str) -> list[int]:
    return [int(os.environ[name]) for name in names]


def _first_node() -> str:
    command = ["scontrol", "show", "hostnames", os.environ.get("SLURM_STEP_NODELIST", "")]
    try:
        return subprocess.check_output(command, text=True).split()[0]
    except (OSError, subprocess.CalledProcessError, IndexError) as error:
        message = f"`scontrol` does not name the job's first node: {error}"
        raise Fault(PROCESS_FAILED(message, help="name it in `MASTER_ADDR`")) from None
