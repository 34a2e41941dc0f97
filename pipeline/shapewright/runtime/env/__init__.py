"""One batched TorchRL env over plain envs of any library."""

from shapewright.runtime.env.batched import BatchedEnv
from shapewright.runtime.env.making import Registry, make_env, require_api
from shapewright.runtime.env.simulator import BatchSimulator, Outcome, Simulator

__all__ = [
    "BatchSimulator",
    "BatchedEnv",
    "Outcome",
    "Registry",
    "Simulator",
    "make_env",
    "require_api",
]
