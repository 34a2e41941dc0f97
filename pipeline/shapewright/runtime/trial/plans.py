"""The trial of all that a Plan builds."""

from collections.abc import Iterator
from dataclasses import replace

from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import Warn, once_each
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.plan import Plan
from shapewright.runtime import randomness
from shapewright.runtime.learning.learners import load_learners
from shapewright.runtime.trial.networks import tried
from shapewright.runtime.trial.source_lines import described, line_of_error
from shapewright.shapes.batches import agent_axes
from shapewright.targets import bound, importing_from


def require_sound_networks(plan: Plan, warn: Warn) -> None:
    """Raises a Fault if a network fails its trial. It draws nothing from the run's generators."""
    found = _of_networks(plan)
    if errors := [each for each in found if each.severity == "error"]:
        raise Fault(*errors)
    for warning in found:
        warn(warning)


def try_build(plan: Plan) -> list[Diagnostic]:
    """Tries the networks, builds the learners, and sees that the wrappers take their arguments."""
    found = _of_networks(plan)
    calls = [each.learner for each in plan.learning.values() if each.learner]
    try:
        with importing_from(plan.folders):
            for wrapper in plan.env.source.wrappers if plan.env else ():
                calls.append(wrapper)
                bound(wrapper, None)
                calls.pop()
        if all(each.severity != "error" for each in found):
            load_learners(plan.model_copy(update={"device": "cpu"}), None)
    except Fault as fault:
        found += fault.diagnostics
    except Exception as error:
        if not calls:
            raise
        message = f"`{calls[-1].target}` cannot be built: {described(error)}"
        found.append(CANNOT_BUILD(message, calls[-1].key, origin=line_of_error(error)))
    return found


def _of_networks(plan: Plan) -> list[Diagnostic]:
    """Returns one diagnostic for each cause, though an actor and a critic may share it."""
    found: list[Diagnostic] = []
    tell = once_each(found.append)
    with randomness.isolated(), importing_from(plan.folders):
        for diagnostic in _of_each_network(plan):
            tell(diagnostic)
    return found


def _of_each_network(plan: Plan) -> Iterator[Diagnostic]:
    for group, learning in plan.learning.items():
        agents, has_ratio = (
            agent_axes(plan.specs("env"))[group],
            f"{group}.log_prob" in learning.stores,
        )
        for name, network in learning.networks.items():
            for each in tried(network, agents, has_ratio=has_ratio):
                notes = (f"it is the network `{name}` of `{group}`", *each.notes)
                yield replace(each, keys=each.keys or (f"{network.section}.target",), notes=notes)
