"""One batched TorchRL env over plain envs of any library."""

from shapewright.runtime.env.batched import BatchedEnv
from shapewright.runtime.env.making import make_env, require_api
from shapewright.runtime.env.simulator import Outcome, Simulator

__all__ = ["BatchedEnv", "Outcome", "Simulator", "make_env", "require_api"]
