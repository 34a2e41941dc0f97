"""The public interface for env adapters and twins. It imports numpy, but not torch."""

from shapewright.envs.arrays import ArrayEnv
from shapewright.envs.making import (
    Registry,
    WrongLibraryError,
    make_env,
    missing_package,
    require_api,
    require_seeding,
    resolved,
    wrapped,
)
from shapewright.envs.rng import generators_of, state_of
from shapewright.envs.simulator import (
    BatchSimulator,
    DeviceSimulator,
    ExternalEnvSimulator,
    NativeSpace,
    Simulator,
    TimeStep,
)
from shapewright.envs.values import fingerprint
from shapewright.machine import printing_to, private_cache

__all__ = [
    "ArrayEnv",
    "BatchSimulator",
    "DeviceSimulator",
    "ExternalEnvSimulator",
    "NativeSpace",
    "Registry",
    "Simulator",
    "TimeStep",
    "WrongLibraryError",
    "fingerprint",
    "generators_of",
    "make_env",
    "missing_package",
    "printing_to",
    "private_cache",
    "require_api",
    "require_seeding",
    "resolved",
    "state_of",
    "wrapped",
]
