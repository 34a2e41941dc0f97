"""Writes a dataset through the Plan's transforms into the buffers, and scores held-out rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.actor import Actor
from shapewright.acting.chain import Preprocessor, TransformChain, normalisers
from shapewright.acting.distributions import action_head
from shapewright.backend.devices import CPU
from shapewright.backend.tensors import Tree, Values, leaves, nest
from shapewright.dataset.frames import Dataset
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import DATA_DIFFERS, WRITE_REFUSED
from shapewright.envs.values import Array
from shapewright.learning.buffer import ShapeSafeBuffer
from shapewright.learning.learners import Learners
from shapewright.learning.sampler import BatchSampler
from shapewright.plan import Plan
from shapewright.shapes import TIME, Axis
from shapewright.shapes.batches import along, for_envs, with_next
from shapewright.shapes.keys import FLAGS, NEXT, following, is_carried, under
from shapewright.targets import importing_from

_SCORED_ROWS, _SCORED_BYTES = 4096, 64 * 2**20


def fill(
    data: Dataset, buffers: Sequence[ShapeSafeBuffer], learners: Learners, *, is_resumed: bool
) -> dict[str, float]:
    """Writes a dataset into the buffers. Returns metrics that describe what they then hold."""
    plan, trace = learners.plan, learners.trace
    assert plan.dataset is not None
    if len(data) > plan.buffers[0].recipe["capacity"]:
        raise Fault(WRITE_REFUSED(f"the Plan has no room for {len(data):,} steps", "dataset.path"))
    trace.observe("dataset", _tensors(data.first))
    if all(step.is_pure for step in plan.transforms):
        chunks = _transformed_in_bulk(data, learners)
    else:
        chunks = _transformed_by_episode(data, learners, is_resumed=is_resumed)
    for number, steps in enumerate(chunks):
        if not number:
            _trace_policy(steps, learners)
        for planned, buffer in zip(plan.buffers, buffers, strict=True):
            specs = along(with_next(planned.specs), Axis(TIME, len(steps[following("done")])))
            buffer.extend(nest({key: steps[key][None] for key in specs}, Tree(specs)))

    withheld = _held_out_frames(data.starts, plan.dataset.held_out, plan.seed)
    skipped = data.is_next_unknown
    if (withheld | skipped).all():
        message = "every step that has a next observation is held out"
        raise Fault(DATA_DIFFERS(message, "dataset.held_out", help="lower it, or give more data"))
    rewards = 0.0
    for planned, buffer in zip(plan.buffers, buffers, strict=True):
        buffer.divide(*map(torch.from_numpy, (data.starts, withheld, skipped)))
        trace.observe("buffer", held := buffer.allocated(), planned.specs)
        rewards += sum(held[following(f"{g}.reward")].double().sum().item() for g in planned.groups)
    return {
        "dataset/steps": buffers[0].shape[1],
        "dataset/episodes": int(data.starts.sum()),
        "dataset/reward_sum": rewards,
        "dataset/held_out_steps": int((withheld & ~skipped).sum()),
    } | ({"dataset/skipped_steps": int(skipped.sum())} if skipped.any() else {})


@torch.no_grad()
def held_out_metrics(learners: Learners, group: str, sampler: BatchSampler) -> dict[str, float]:
    """Returns the held-out losses, and how close the greedy actions are to the dataset's."""
    specs = learners.plan.specs("sample")
    row = sum(spec.bytes // spec.shape[0] for spec in specs.values())
    sample = sampler.withheld(max(1, min(_SCORED_ROWS, _SCORED_BYTES // row)))
    if sample is None:
        return {}
    agents, learner = sample.get(group), learners[group]
    if not (acting := agents.get("acting", agents.get("mask"))).any():
        return {}
    head = action_head(specs[f"{group}.action"].over()).to(learners.device)
    best = head.to_raw(learner.act(sample, explore=False)["action"])[acting]
    taken = head.to_raw(agents.get("action"))[acting]
    figures = dict(learner.assess(sample))
    if head.spec.kind == "continuous":
        errors = best - taken
        errors = errors[agents["action_mask"][acting]] if "action_mask" in agents else errors
        figures["action_error"] = errors.square().mean().sqrt()
    else:
        figures["accuracy"] = (best == taken).double().mean()
    return {f"held_out/{group}/{name}": figure.item() for name, figure in figures.items()}


def _held_out_frames(starts: Array, share: float, seed: int) -> Array:
    """Marks about `share` of the frames True, to hold out: whole episodes, or else the tail."""
    episode, target = starts.cumsum() - 1, share * len(starts)
    lengths = np.bincount(episode)
    order = np.random.default_rng(seed).permutation(len(lengths))
    order = order[lengths[order] <= 1.5 * target][: len(lengths) - 1]
    misses = np.abs(lengths[order].cumsum() - target)
    if len(order) and misses.min() <= target / 2:
        return np.isin(episode, order[: 1 + misses.argmin()])
    return np.arange(len(starts)) >= len(starts) - int(target)


def _transformed_in_bulk(data: Dataset, learners: Learners) -> Iterator[dict[str, Tensor]]:
    """Yields the dataset's frames after stateless transforms, thousands at a time."""
    plan = learners.plan
    with importing_from(plan.folders):
        transform = Preprocessor(plan.transforms, CPU)

    def report(stage: str, steps: TensorDictBase) -> None:
        learners.trace.observe(stage, steps[torch.arange(plan.envs) % len(steps)])

    for frames in data.chunks():
        specs = for_envs(with_next(plan.specs("env")), len(frames))
        report("env", steps := nest(_tensors(data.read(frames)), Tree(specs)))
        yield leaves(transform(steps, report))


def _transformed_by_episode(
    data: Dataset, learners: Learners, *, is_resumed: bool
) -> Iterator[dict[str, Tensor]]:
    """Yields a dataset's frames, transformed in episode order, after fitting any normalisers."""
    plan, starts = learners.plan, data.runs()
    chain = TransformChain(plan, learners.trace)
    _refuse_missing_history(data, starts, chain, plan)
    chain.load_statistics(learners.statistics)
    if any(map(normalisers, chain.transforms)) and not is_resumed:
        for _ in _play_back(data, starts, chain, plan.envs):
            pass
    chain.freeze()
    learners.statistics = chain.statistics()
    yield from _play_back(data, starts, chain, plan.envs)


@torch.no_grad()
def _play_back(
    data: Dataset, all_starts: Array, chain: TransformChain, envs: int
) -> Iterator[dict[str, Tensor]]:
    """Feeds recorded trajectories through the transforms, `envs` at a time. Yields their frames.

    A trajectory that ends before the others is repeated, and its extra frames are dropped.
    """
    all_lengths = np.diff(all_starts, append=len(data))
    for first in range(0, len(all_starts), envs):
        numbers = np.arange(first, first + envs)
        exists, numbers = numbers < len(all_starts), numbers % len(all_starts)
        starts, lengths = all_starts[numbers], all_lengths[numbers]
        now = chain.reset(_first_values(data.read(starts)), torch.ones(envs, dtype=torch.bool))
        parts, frames = [], []
        for t in range(lengths[exists].max()):
            step = data.read(starts + t % lengths)
            now = now | {k: v for k, v in step.items() if not (is_carried(k) or under(k, NEXT))}
            after = {k.removeprefix(f"{NEXT}."): v for k, v in step.items() if under(k, NEXT)}
            after = chain.step(chain.inverse(now), after)
            is_real = torch.from_numpy((t < lengths) & exists)
            whole = now | {following(key): value for key, value in after.items()}
            parts.append({key: torch.as_tensor(value)[is_real] for key, value in whole.items()})
            frames.append(starts[is_real.numpy()] + t)
            now = now | {key: value for key, value in after.items() if key in now}
        order = np.concatenate(frames).argsort()
        yield {key: torch.cat([part[key] for part in parts])[order] for key in parts[0]}


def _first_values(step: Mapping[str, Array]) -> Values:
    """Turns an episode's first recorded step into what an env's reset would have returned."""
    flags = [key for key in step if under(key, NEXT) and key.rpartition(".")[2] in FLAGS]
    values = {key.removeprefix(f"{NEXT}."): np.zeros_like(step[key]) for key in flags}
    return values | {key: array for key, array in step.items() if is_carried(key)}


def _refuse_missing_history(
    data: Dataset, starts: Array, chain: TransformChain, plan: Plan
) -> None:
    """Raises a Fault if a transform remembers earlier steps that the dataset does not have."""
    before, jumps = plan.specs("env"), data.discontinuities(starts)
    for step, transform in zip(plan.transforms, chain.transforms, strict=True):
        changes_keys, before = plan.specs(step.stage) != before, plan.specs(step.stage)
        if step.is_pure or normalisers(transform) or transform.is_stateless:
            continue
        if len(jumps):
            message = (
                f"the next step does not begin where this one ends, which `{step.stage}` needs"
            )
            fix = "let each `new_obs` be the `obs` of its agent's next row, or drop the transform"
            raise data.fault(jumps[0], message, fix)
        if data.is_by_turns and changes_keys:
            message = f"`{step.stage}` needs what an agent sees while it waits, which no row holds"
            raise data.fault(0, message, "give every agent's row at every move, with `acting`")


def _trace_policy(steps: Mapping[str, Tensor], learners: Learners) -> None:
    """Runs the policies once on the dataset's frames, to compare their outputs with the Plan."""
    frames = torch.arange(learners.plan.envs) % len(steps[following("done")])
    actor = Actor(learners.policy, (), learners.trace, is_training=True)
    actor.inputs = {key: tensor[frames] for key, tensor in steps.items() if is_carried(key)}
    actor.act()


def _tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
