"""Derives a buffer's keys from a live TorchRL env, and validates writes against them."""

from collections.abc import Iterator, Mapping

from torch import Tensor
from torchrl.data import Composite, TensorSpec
from torchrl.envs import EnvBase

from shapewright.backend.tensors import dtype_name
from shapewright.backend.torchrl_specs import from_torchrl
from shapewright.diagnostics import Diagnostic, Fault, suggest
from shapewright.diagnostics.run_codes import CANNOT_BUILD, WRITE_REFUSED
from shapewright.shapes import AGENT, ENV, Axis, Spec, Specs
from shapewright.shapes.batches import agent_axes, along
from shapewright.shapes.keys import following, group_of

_STOCK_OUTPUTS = frozenset(
    {"logits", "loc", "scale", "param", "action_log_prob", "sample_log_prob"}
    | {"action_value", "chosen_action_value", "state_value", "traj_ids"}
)


def specs_of(env: EnvBase, group: str | None) -> dict[str, Spec]:
    """Returns a TorchRL env's specs by dotted key, on one `env` axis. `group` omits the others."""
    envs = Axis(ENV, env.batch_size.numel())
    obs = dict(_walk(env.full_observation_spec, env, (envs,)))
    outcome = dict(_walk(env.full_reward_spec, env, (envs,)))
    outcome |= _walk(env.full_done_spec, env, (envs,))
    specs = obs | dict(_walk(env.full_action_spec, env, (envs,)))
    specs |= {following(key): spec for key, spec in (obs | outcome).items()}
    groups = agent_axes(specs)
    if group is not None and group not in groups:
        raise Fault(CANNOT_BUILD(f"the env has no group `{group}`", help=suggest(group, groups)))
    others = set(groups) - {group} if group else set()
    return {key: spec for key, spec in specs.items() if group_of(key) not in others}


def _walk(
    node: Composite, env: EnvBase, batch: tuple[Axis, ...], prefix: str = ""
) -> Iterator[tuple[str, Spec]]:
    """Yields the dotted key and Spec of each leaf of a Composite, naming a group's `agent` axis."""
    child: TensorSpec | None
    for name, child in node.items():
        if isinstance(child, Composite):
            extra = child.shape[env.ndim :] if not prefix else ()
            inner = (*batch, Axis(AGENT, extra[0])) if extra else batch
            yield from _walk(child, env, inner, f"{prefix}{name}.")
        elif child is not None:
            key = prefix + name
            yield key, from_torchrl(child, batch, key, env.ndim + len(batch) - 1)


def is_stock_output(key: str) -> bool:
    """Returns True if `key` is a usual output of a TorchRL policy or collector, like `logits`."""
    return key.rpartition(".")[2] in _STOCK_OUTPUTS


def write_errors(specs: Specs, time: Axis, tensors: Mapping[str, Tensor]) -> Iterator[Diagnostic]:
    """Yields an error for each `[env, time]` tensor that is missing, extra or unlike its spec."""
    for key, spec in along(specs, time).items():
        if key not in tensors:
            yield WRITE_REFUSED(f"the batch lacks `{key}`, which the buffer holds as {spec}")
        elif (tensors[key].shape, dtype_name(tensors[key])) != (spec.shape, spec.dtype):
            actual = f"{list(tensors[key].shape)} {dtype_name(tensors[key])}"
            yield WRITE_REFUSED(f"`{key}` is {actual}, but the buffer takes {spec} {spec.dtype}")
    for key, tensor in tensors.items():
        if key not in specs:
            message = f"the batch has `{key}` {list(tensor.shape)}, which the buffer does not hold"
            yield WRITE_REFUSED(message, help="exclude it, or list it in `extra_keys`")
