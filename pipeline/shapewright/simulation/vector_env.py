"""Steps several envs straight into arrays that the Plan has sized."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, TRACE_DIFFERS
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following
from shapewright.simulation.agent_index import AgentIndex
from shapewright.simulation.encoding import encoder
from shapewright.simulation.rng import PerEnvRng
from shapewright.simulation.simulator import BatchSimulator, Simulator
from shapewright.simulation.step_writer import Mismatch, StepWriter, Where
from shapewright.simulation.values import Array, Column

Arrays = dict[str, Array]


class VectorEnv(ABC):
    """A batch of envs. What it gives is by key, without `next.`, and is never written to again."""

    @abstractmethod
    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        """Resets the envs whose flag is set. `seeds` has one for each env."""

    @abstractmethod
    def step(self, actions: Mapping[str, Array]) -> Arrays:
        """`actions` are by group, as declared."""

    def close(self) -> None:  # noqa: B027 - not all hold anything
        """Lets go of the envs."""


class LocalVectorEnv(VectorEnv):
    """A vector env that steps its envs in this process.

    An episode goes on while any agent plays. `GROUP.mask` says which ones do.

    `specs` are those of the Plan's `env` stage. `mismatch` is told the key, shape and dtype of a
    value that is not as declared, just before the Fault is raised. With a `seed`, each env has
    random generators of its own. `first` is the number that the first of these envs has among all.
    """

    def __init__(
        self,
        make: Callable[[], Simulator],
        specs: Specs,
        patterns: Mapping[str, Sequence[str]],
        mismatch: Mismatch = lambda key, shape, dtype: None,
        *,
        seed: int | None = None,
        first: int = 0,
    ) -> None:
        self._rng, self._first = PerEnvRng(seed), first
        (envs,) = specs[following("done")].batch
        self._actions = {group: specs[f"{group}.action"] for group in agent_axes(specs)}
        self._choices = {g: Column(f"{g}.action", s) for g, s in self._actions.items() if s.choices}
        self.simulators: list[Simulator] = []
        self._places: list[Where] = []
        if seed is not None:
            with self._rng:  # what imports draw must not be missing from one env's state
                self._rng.switch_to(-1)
                (trial := make()).close()
            self._rng = PerEnvRng(None if trial.has_own_generator else seed)
        with ExitStack() as cleanup, self._rng:
            self._make_simulators(make, envs.size, cleanup)
            self._index = AgentIndex(self.simulators[0], patterns, specs)
            if problems := list(self._index.misplaced()):
                for group, members in self._index.members.items():
                    mismatch(f"{group}.mask", (envs.size, len(members)), "bool")
                raise Fault(*problems)
            self._cleanup = cleanup.pop_all()
        self._encoders: dict[str, Callable[[Any], Any]] = {}
        self._writer = StepWriter(specs, self._index.slots, mismatch, first)

    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        self._writer.begin(chosen)
        with self._rng:
            for env, (where, simulator) in self._numbered():
                if chosen[where].all():
                    self._rng.switch_to(env)
                    seed = None if seeds is None else int(np.ravel(seeds[where])[0])
                    self._writer.take(where, simulator.reset(seed), simulator)
                elif isinstance(simulator, BatchSimulator) and chosen[where].any():
                    self._writer.take(where, simulator.reset_some(chosen[where]), simulator)
        if not self._encoders:
            self._check_spaces()
        return self._writer.finish()

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        encoded = self._encoded(actions)
        self._writer.begin()
        with self._rng:
            for env, (where, simulator) in self._numbered():
                acting = encoded if isinstance(where, slice) else self._writer.acting(where)
                # TorchRL lets a caller step on without a reset. Such an env stays blank and done.
                if acting:
                    self._rng.switch_to(env)
                    moves = {agent: encoded[agent][where, ...] for agent in acting}
                    self._writer.take(where, simulator.step(moves), simulator)
        return self._writer.finish()

    def moves(self, actions: Mapping[str, Array]) -> Arrays:
        """What `step` would send to the first env, by agent."""
        encoded = self._encoded(actions)
        return {agent: encoded[agent][0, ...] for agent in self._writer.acting(0)}

    def close(self) -> None:
        self._cleanup.close()

    def _numbered(self) -> Iterator[tuple[int, tuple[Where, Simulator]]]:
        return enumerate(zip(self._places, self.simulators, strict=True), self._first)

    def _encoded(self, actions: Mapping[str, Array]) -> Arrays:
        for group, column in self._choices.items():
            if outside := column.outside(actions[group]):
                message = f"the env is sent {outside[1]} as `{column.key}`, which rules that out"
                raise Fault(TRACE_DIFFERS(message, "transforms"))
        slots = self._index.slots
        return {a: self._encoders[a](actions[g][:, place]) for a, (g, place) in slots.items()}

    def _make_simulators(
        self, make: Callable[[], Simulator], envs: int, cleanup: ExitStack
    ) -> None:
        made = 0
        while made < envs:
            self._rng.switch_to(self._first + made)
            simulator = make()
            cleanup.callback(simulator.close)
            self.simulators.append(simulator)
            size = simulator.envs if isinstance(simulator, BatchSimulator) else None
            if size and envs % size:
                message = f"the env is a batch of {size}, which does not go into {envs} envs"
                fix = "pass `${collector.num_envs}` on to it in `env.args`"
                raise Fault(CANNOT_BUILD(message, "collector.num_envs", "env.args", help=fix))
            self._places.append(slice(made, made + size) if size else made)
            made += size or 1

    def _check_spaces(self) -> None:
        """Comes after the first values, so that the trace gets a wrong shape from a real one."""
        if problems := list(self._index.misdeclared()):
            raise Fault(*problems)
        self._encoders = {
            agent: encoder(self._actions[group], self._index.spaces[agent]["action"])
            for agent, (group, _) in self._index.slots.items()
        }
