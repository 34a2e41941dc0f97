"""Plain envs of any library, stepped into arrays and checked on the way. It needs no torch."""

from shapewright.simulation.making import Registry, make_env, require_api
from shapewright.simulation.simulator import BatchSimulator, Outcome, Simulator, TimeStep

__all__ = [
    "BatchSimulator",
    "Outcome",
    "Registry",
    "Simulator",
    "TimeStep",
    "make_env",
    "require_api",
]
