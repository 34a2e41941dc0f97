"""Plain envs of any library, stepped into arrays and checked on the way. It needs no torch."""

from shapewright.envs.making import Registry, make_env, require_api
from shapewright.envs.simulator import BatchSimulator, Simulator, TimeStep

__all__ = [
    "BatchSimulator",
    "Registry",
    "Simulator",
    "TimeStep",
    "make_env",
    "require_api",
]
