"""Steps N envs straight into arrays that the Plan has sized."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, TRACE_DIFFERS
from shapewright.runtime.env.encoding import encoder
from shapewright.runtime.env.intake import Intake, Mismatch, Where
from shapewright.runtime.env.seating import Seating
from shapewright.runtime.env.simulator import BatchSimulator, Simulator
from shapewright.runtime.tensors import Tree, envs_to_reset, nest
from shapewright.runtime.torch_specs import composite
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import FLAGS, NEXT, following, is_carried, under


class BatchedEnv(EnvBase):
    """An episode goes on while any agent plays. `GROUP.mask` says which ones do.

    `specs` are those of the Plan's `env` stage. `mismatch` is told the key, shape and dtype of a
    value that is not as declared, just before the Fault is raised.
    """

    def __init__(
        self,
        make: Callable[[], Simulator],
        specs: Specs,
        patterns: Mapping[str, Sequence[str]],
        mismatch: Mismatch = lambda key, shape, dtype: None,
    ) -> None:
        (envs,) = specs[following("done")].batch
        super().__init__(batch_size=torch.Size([envs.size]))
        self._actions = {group: specs[f"{group}.action"] for group in agent_axes(specs)}
        self.simulators: list[Simulator] = []
        self._places: list[Where] = []
        with ExitStack() as cleanup:
            self._make_simulators(make, envs.size, cleanup)
            self._seating = Seating(self.simulators[0], patterns, specs)
            if problems := list(self._seating.misplaced()):
                for group, members in self._seating.members.items():
                    mismatch(f"{group}.mask", (envs.size, len(members)), "bool")
                raise Fault(*problems)
            self._cleanup = cleanup.pop_all()
        self._seeds: list[int | None] = [None] * len(self.simulators)
        self._encoders: dict[str, Callable[[Any], Any]] = {}

        seen = {key: spec for key, spec in specs.items() if is_carried(key)}
        after = {k.removeprefix(f"{NEXT}."): spec for k, spec in specs.items() if under(k, NEXT)}
        flags = {key: spec for key, spec in after.items() if key.rpartition(".")[2] in FLAGS}
        self.observation_spec = composite(seen)
        self.full_action_spec = composite({f"{g}.action": s for g, s in self._actions.items()})
        self.full_reward_spec = composite({k: s for k, s in after.items() if k not in flags})
        self.full_done_spec = composite(flags)
        self._intake = Intake(seen, self._seating.seats, mismatch)
        self._reset_tree, self._step_tree = Tree(seen | flags), Tree(seen | after)

    def _set_seed(self, seed: int | None) -> None:
        # Unlike `seed + env`, this gives runs with neighbouring seeds no env in common.
        self._seeds = np.random.SeedSequence(seed).generate_state(len(self._seeds)).tolist()

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        chosen = torch.zeros(self.batch_size, dtype=torch.bool)
        chosen[envs_to_reset(tensordict)] = True
        resetting = chosen.numpy()
        self._intake.begin(resetting)
        for number, (where, simulator) in enumerate(
            zip(self._places, self.simulators, strict=True)
        ):
            if resetting[where].all():
                seed, self._seeds[number] = self._seeds[number], None
                self._intake.take(where, simulator.reset(seed), simulator)
            elif isinstance(simulator, BatchSimulator) and resetting[where].any():
                self._intake.take(where, simulator.reset_some(resetting[where]), simulator)
        if not self._encoders:
            self._meet_spaces()
        return self._finished(self._reset_tree)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = {g: tensordict.get((g, "action")).numpy(force=True) for g in self._actions}
        for group, spec in self._actions.items():
            if actions[group].shape != spec.shape:
                found = f"`{group}.action` {list(actions[group].shape)}"
                raise Fault(TRACE_DIFFERS(f"the env is sent {found}, not {spec}", "transforms"))
        seats = self._seating.seats
        encoded = {a: self._encoders[a](actions[g][:, place]) for a, (g, place) in seats.items()}
        self._intake.begin()
        for where, simulator in zip(self._places, self.simulators, strict=True):
            acting = seats if isinstance(where, slice) else self._intake.acting(where)
            # TorchRL lets a caller step on without a reset. Such an env stays blank and done.
            if acting:
                outcome = simulator.step({agent: encoded[agent][where, ...] for agent in acting})
                self._intake.take(where, outcome, simulator)
        return self._finished(self._step_tree)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._cleanup.close()
        super().close(raise_if_closed=False)

    def _make_simulators(
        self, make: Callable[[], Simulator], envs: int, cleanup: ExitStack
    ) -> None:
        made = 0
        while made < envs:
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

    def _meet_spaces(self) -> None:
        """Comes after the first values, so that the trace gets a wrong shape from a real one."""
        if problems := list(self._seating.misdeclared()):
            raise Fault(*problems)
        self._encoders = {
            agent: encoder(self._actions[group], self._seating.spaces[agent]["action"])
            for agent, (group, _) in self._seating.seats.items()
        }

    def _finished(self, tree: Tree) -> TensorDictBase:
        arrays = self._intake.finish()
        return nest({key: torch.from_numpy(array) for key, array in arrays.items()}, tree)
