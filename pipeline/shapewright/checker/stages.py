"""Carries the specs on from the transforms, through policy, collector, buffer, sample and loss."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from shapewright.checker.chain import CheckedTransform
from shapewright.checker.counts import Counts
from shapewright.checker.sections import BufferSection
from shapewright.component import Learning, recipe
from shapewright.plan import BufferPlan, Stage
from shapewright.shapes import AGENT, ENV, TIME, Axis, Spec, Specs
from shapewright.shapes.batches import agent_axes, along, for_envs, with_next
from shapewright.shapes.keys import group_of, is_carried, is_observation, under


@dataclass(frozen=True)
class StageSpecs:
    """A checked experiment's tensors. Every spec here is of one step: `[env]` or `[env, agent]`."""

    declared: Specs
    transforms: list[CheckedTransform]
    sample_transforms: list[CheckedTransform]
    roster: dict[str, Axis]
    """The groups that learn."""
    learning: dict[str, Learning]
    counts: Counts
    buffer: BufferSection
    gammas: dict[str, float]
    """Each group's discount, if it learns off-policy."""
    teams: tuple[str, ...]
    """The groups that learn from one reward."""
    forms: Specs | None
    """Offline, how the dataset holds one agent's step."""

    @property
    def collected(self) -> Specs:
        return self.transforms[-1].specs if self.transforms else self.declared

    @property
    def seen(self) -> Specs:
        """What networks read."""
        return self.sample_transforms[-1].specs if self.sample_transforms else self.collected

    def stages(self) -> list[Stage]:
        acts = self._added(lambda each: each.acts)
        read = {
            key: spec
            for key, spec in self.seen.items()
            if (group := group_of(key)) in self.roster
            and (is_observation(key) or key in (f"{group}.action_mask", f"{group}.action"))
        }
        actions = {key: read.pop(key) for key in [f"{group}.action" for group in self.roster]}
        stored = {key: spec.stored() for key, spec in self._written.items()}
        terms = self._added(lambda each: each.terms)
        losses = [key for each in self.learning.values() for key in each.losses]
        whose = "one agent" if self.buffer.agent_rows else "the whole team"
        stages: list[tuple[str, str, Specs]] = [
            ("env", "one step of all envs, as declared", self.declared),
            *((link.step.stage, link.about, link.specs) for link in self.transforms),
            ("policy", "what it reads and writes at one step", read | acts | actions),
            (
                "collector",
                "one batch: steps stacked along time",
                along(with_next({**self.collected, **acts}), self.counts.steps),
            ),
            ("buffer", "what is held; each observation once", along(stored, self.counts.held)),
            *(
                (link.step.stage, link.about, self._sampled(link.specs))
                for link in self.sample_transforms
            ),
            (
                "sample",
                f"a row is {whose} at one step",
                self._sampled(self.seen),
            ),
            (
                "loss",
                "a term for each agent and step, then means over the living",
                self.counts.sampling.over_rows(terms)
                | dict.fromkeys(losses, Spec("continuous", "float32")),
            ),
        ]
        if self.forms is not None:
            stages = [stage for stage in stages if stage[0] != "collector"]
            stages.insert(0, ("dataset", "one agent's step, as the files hold it", self.forms))
        return [Stage(name=name, about=about, keys=dict(keys)) for name, about, keys in stages]

    def buffers(self) -> list[BufferPlan]:
        """One for all groups, or one for each when a row is one agent's step."""
        rows = self.counts.sampling.rows
        teams = (
            [(name,) for name in self.roster] if self.buffer.agent_rows else [tuple(self.roster)]
        )
        return [
            BufferPlan(
                groups=team,
                specs={
                    key: spec
                    for key, spec in self._written.items()
                    if group_of(key) in team or group_of(key) not in self.roster
                },
                recipe=recipe(
                    "shapewright.runtime.ShapeSafeBuffer",
                    layout=[ENV, TIME, AGENT] if self.buffer.agent_rows else [ENV, TIME],
                    capacity=self.counts.held.size * self.counts.held_envs,
                    batch_size=prod(axis.size for axis in rows),
                    sampler=self.buffer.sampler or ("slice" if len(rows) > 1 else "uniform"),
                    slice_len=rows[1].size if len(rows) > 1 else None,
                    trim_slices=True,
                    gamma=self.gammas or None,
                    teams=[group for group in team if group in self.teams],
                    longest_wait=self._longest_wait,
                    **self.buffer.model_dump(include={"alpha", "beta", "n_step", "storage"}),
                ),
            )
            for team in teams
            if team
        ]

    def bytes_of(self, buffer: BufferPlan) -> int:
        held = along(buffer.specs, self.counts.held).values()
        bookkeeping = 2 * 8 * self.counts.held_envs * self.counts.held.size
        newest = [spec for key, spec in buffer.specs.items() if is_carried(key)]
        return sum(spec.stored().bytes for spec in [*held, *newest]) + bookkeeping

    @property
    def _longest_wait(self) -> int:
        """Two rounds of a turn-based env. A slice's `next` must stay its following frame."""
        has_turns = any(f"{group}.acting" in self.declared for group in self.roster)
        players = sum(axis.size for axis in agent_axes(self.declared).values())
        return 2 * players if has_turns and len(self.counts.sampling.rows) == 1 else 0

    @property
    def _written(self) -> Specs:
        return for_envs(self._kept(self.collected), self.counts.held_envs)

    def _kept(self, specs: Specs) -> dict[str, Spec]:
        """Returns what a buffer has: of a group with no learner, only what a critic reads of it."""
        networks = [each for own in self.learning.values() for each in own.networks.values()]
        read = {group_of(key) for network in networks for key in network.inputs}
        kept = {
            key: spec
            for key, spec in specs.items()
            if group_of(key) in (None, *self.roster)
            or (group_of(key) in read and is_observation(key))
        }
        return kept | self._added(lambda each: each.stores) if self.roster else {}

    def _added(self, part: Callable[[Learning], Specs]) -> dict[str, Spec]:
        return {
            key: spec.over(self.counts.envs, self.roster[group])
            for group, learning in self.learning.items()
            for key, spec in part(learning).items()
            if under(key, group)
        }

    def _sampled(self, specs: Specs) -> dict[str, Spec]:
        return self.counts.sampling.of(with_next(self._kept(specs))) if self.roster else {}
