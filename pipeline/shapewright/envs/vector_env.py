"""The interface of a batch of envs, and the batch of simulators in this process."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.rng import PerEnvRng, mix_seed, needs_single_copy
from shapewright.envs.simulator import BatchSimulator, Simulator, TimeStep
from shapewright.envs.step_writer import StepWriter, Where
from shapewright.envs.values import Array, Arrays
from shapewright.watchdog import Deadline

SECONDS_TO_CLOSE = 3.0
_INT32_SEEDS = 2**31


class VectorEnv(ABC):
    """A batch of envs. It returns validated arrays by dotted key, and never reuses their memory."""

    device: Any = None
    """The GPU on which this env takes and returns tensors, or None if it uses numpy arrays."""
    needs_single_copy = False
    """True if the envs may ignore their seeds and play alike, so evaluation uses only one."""

    @abstractmethod
    def reset(self, reset_mask: Array, seeds: Sequence[int] | None = None) -> Arrays:
        """Resets the envs where the mask is True. Returns all envs' values. `seeds` is per env."""

    @abstractmethod
    def step(self, actions: Mapping[str, Array]) -> Arrays:
        """Takes `[env, agent, ...]` actions by group. Returns observations, rewards and flags."""

    def render(self) -> Any:
        """Returns an image of the first env, as `[height, width, RGB]`."""
        raise NotImplementedError("it draws no pictures")

    def close(self) -> None:  # noqa: B027 - optional
        """Releases the envs."""


class LocalVectorEnv(VectorEnv):
    """Steps simulators one after another in this process."""

    def __init__(self, setup: EnvSetup) -> None:
        self._setup, self._reseeds = setup, setup.habits.reseed
        self._deadline, seed = Deadline(setup.timeout), setup.seed
        self.simulators: list[Simulator] = []
        self._places: list[Where] = []
        has_copies = setup.has_peers or setup.first_env + setup.envs > 1
        # A lone env outside training keeps its generators, so it plays as in a plain loop.
        self._seeds_generators = has_copies or seed is not None
        self._seed_streams: dict[int, np.random.Generator] = {}
        with ExitStack() as cleanup, Deadline(setup.startup_timeout):
            if seed is not None or self._reseeds is None:
                # A throwaway env comes first, so that random numbers which its imports use do not
                # shift the stream of a real env.
                with PerEnvRng(seed or 0, start_with=-1), closing(setup.make()) as spare:
                    self._inspect(spare, has_copies=has_copies)
                seed = None if spare.has_own_generator else seed
            with PerEnvRng(seed) as rng:
                self._make_simulators(setup, rng, cleanup)
            self._rng = PerEnvRng(seed)  # afresh, as a constructor may have seeded all envs alike
            self._writer = StepWriter(self.simulators[0], setup)
            for problem in self.simulators[0].review():
                if problem.severity == "error":
                    raise Fault(problem)
                setup.warn(problem)
            self._cleanup = cleanup.pop_all()
        for simulator in self.simulators:
            simulator.warn = setup.warn
        self.members = self._writer.index.members
        """The names of each group's agents, in their order along its agent axis."""

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None = None) -> Arrays:
        self._writer.begin(reset_mask)
        with self._rng, self._deadline:
            for env, (where, simulator) in self._numbered():
                if reset_mask[where].all():
                    self._rng.switch_to(env)
                    seed = None if seeds is None else int(np.ravel(seeds[where])[0])
                    if seed is not None and self._seeds_generators:
                        for generator in simulator.generators():
                            mix_seed(generator, seed)
                    self._writer.write(where, _reset(simulator, self._seed(env, seed)), simulator)
                elif isinstance(simulator, BatchSimulator) and reset_mask[where].any():
                    self._writer.write(where, simulator.reset_some(reset_mask[where]), simulator)
        return self._writer.finish()

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        encoded = self._writer.encode(actions)
        self._writer.begin()
        with self._rng, self._deadline:
            for env, (where, simulator) in self._numbered():
                acting = encoded if isinstance(where, slice) else self._writer.acting(where)
                if acting:  # an env that has ended and was not reset stays blank and done
                    self._rng.switch_to(env)
                    try:
                        time_step = simulator.step({a: encoded[a][where, ...] for a in acting})
                    except KeyError as error:
                        if isinstance(where, int) and error.args:
                            self._writer.refuse_lingering(where, error.args[0])
                        raise
                    self._writer.write(where, time_step, simulator)
        return self._writer.finish() | self._writer.infos

    def render(self) -> Any:
        return self.simulators[0].render()

    def close(self) -> None:
        """Closes the envs. An env that has hung may hang here too, and is then left open."""
        if self._deadline.has_expired:
            with suppress(Fault), Deadline(SECONDS_TO_CLOSE):
                self._cleanup.close()
        else:
            with self._deadline:
                self._cleanup.close()

    def _inspect(self, spare: Simulator, *, has_copies: bool) -> None:
        """Tests a throwaway env, to set `needs_single_copy` and whether each reset needs a seed."""
        if has_copies and self._reseeds is not False:
            self.needs_single_copy = needs_single_copy(spare, self._setup.make, self._setup.warn)
        if self._reseeds is None:
            self._reseeds = spare.needs_every_seed()

    def _seed(self, env: int, first_seed: int | None) -> int | None:
        """Returns `first_seed` if given, a derived seed if every reset needs one, or else None."""
        if first_seed is not None:
            self._seed_streams[env] = np.random.default_rng([first_seed, 1])
            return first_seed
        if self._reseeds and env in self._seed_streams:
            return int(self._seed_streams[env].integers(_INT32_SEEDS))
        return None

    def _numbered(self) -> Iterator[tuple[int, tuple[Where, Simulator]]]:
        return enumerate(zip(self._places, self.simulators, strict=True), self._setup.first_env)

    def _make_simulators(self, setup: EnvSetup, rng: PerEnvRng, cleanup: ExitStack) -> None:
        made, envs = 0, setup.envs
        while made < envs:
            rng.switch_to(setup.first_env + made)
            simulator = setup.make()
            cleanup.callback(simulator.close)
            self.simulators.append(simulator)
            size = simulator.envs if isinstance(simulator, BatchSimulator) else None
            if size and envs % size:
                message = f"the env is a batch of {size}, which does not go into {envs} envs"
                fix = "pass `${collector.num_envs}` on to it in `env.args`"
                raise Fault(CANNOT_BUILD(message, "collector.num_envs", "env.args", help=fix))
            self._places.append(slice(made, made + size) if size else made)
            made += size or 1


def _reset(simulator: Simulator, seed: int | None) -> TimeStep:
    """Resets an env, and retries with a 31-bit seed, which native envs such as Hanabi need."""
    try:
        return simulator.reset(seed)
    except (OverflowError, RuntimeError, TypeError):
        if seed is None or seed < _INT32_SEEDS:
            raise
    return simulator.reset(seed % _INT32_SEEDS)
