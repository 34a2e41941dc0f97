"""Plain envs of any library, stepped into arrays and checked on the way. It needs no torch."""

from shapewright.simulation.making import Registry, make_env, require_api
from shapewright.simulation.simulator import BatchSimulator, Outcome, Simulator

__all__ = ["BatchSimulator", "Outcome", "Registry", "Simulator", "make_env", "require_api"]
