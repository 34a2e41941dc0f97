"""Steps torch's fused Adam without its Python wrappers, which take longer than a small step."""

from typing import Any

import torch

_ONE = torch.ones(())
_OPTIONS = ("lr", "eps", "weight_decay", "amsgrad", "maximize")


def step_quickly(optimiser: torch.optim.Optimizer) -> None:
    """Has the same result as `optimiser.step()`, which it calls unless that is a plain Adam's."""
    groups = optimiser.param_groups
    weights = [[w for w in group["params"] if w.grad is not None] for group in groups]
    states: Any = [[*map(optimiser.state.get, members)] for members in weights]
    is_plain = type(optimiser) is torch.optim.Adam and all(map(_is_plain, groups))
    if not (is_plain and all(weights) and all(map(all, states))):  # a first step adds the states
        optimiser.step()
        return
    for group, members, state in zip(groups, weights, states, strict=True):
        steps, *moments = ([s[name] for s in state] for name in ("step", "exp_avg", "exp_avg_sq"))
        options = {name: group[name] for name in _OPTIONS}
        options["beta1"], options["beta2"] = group["betas"]
        gradients = [weight.grad for weight in members]
        with torch.no_grad():
            torch._foreach_add_(steps, _ONE, alpha=1.0)
            torch._fused_adam_(members, gradients, moments[0], moments[1], [], steps, **options)


def _is_plain(group: dict[str, Any]) -> bool:
    return bool(group["fused"]) and not group["amsgrad"] and not group["weight_decay"]
