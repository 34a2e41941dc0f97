"""The trial of all that a Plan builds."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from shapewright.acting.opponents.scripted import script_maker
from shapewright.backend import randomness
from shapewright.component.target import Call
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import Warn, once_each
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.learning.learners import load_learners
from shapewright.learning.trial.networks import tried
from shapewright.learning.trial.source_lines import described, line_of_error
from shapewright.plan import Plan
from shapewright.shapes.batches import agent_axes
from shapewright.targets import bound, importing_from


def require_sound_networks(plan: Plan, warn: Warn) -> None:
    """Raises a Fault if a network fails its trial. It draws nothing from the run's generators."""
    with randomness.isolated(), importing_from(plan.folders):
        found = list(_diagnostics(plan))
    errors: list[Diagnostic] = []
    first_error, first_warning = once_each(errors.append), once_each(warn)
    for each in found:  # an actor and a critic often have the same
        (first_error if each.severity == "error" else first_warning)(each)
    if errors:
        raise Fault(*errors)


def try_build(plan: Plan) -> list[Diagnostic]:
    """Tries the networks, builds the learners, and sees that wrappers and scripts import.

    Returns the first step's errors or, if there are none, the warnings.
    """
    warnings: list[Diagnostic] = []
    learners = [each.learner for each in plan.learning.values() if each.learner]
    try:
        require_sound_networks(plan, warnings.append)
        with importing_from(plan.folders):
            for wrapper in plan.env.source.wrappers if plan.env else ():
                with _blaming(wrapper):
                    bound(wrapper, None)
            for script in plan.scripts:
                with _blaming(script):
                    script_maker(script)
        with _blaming(learners[0]) if learners else nullcontext():
            load_learners(plan.model_copy(update={"device": "cpu"}), None)
    except Fault as fault:
        return list(fault.diagnostics)
    return warnings


def _diagnostics(plan: Plan) -> Iterator[Diagnostic]:
    for group, learning in plan.learning.items():
        agents = agent_axes(plan.specs("env"))[group]
        for name, network in learning.networks.items():
            key = f"{network.section}.{'target' if 'target' in network.recipe else 'type'}"
            for each in tried(network, agents, has_ratio=learning.has_ratio(group, name)):
                notes = (f"it is the network `{name}` of `{group}`", *each.notes)
                yield replace(each, keys=each.keys or (key,), notes=notes)


@contextmanager
def _blaming(call: Call) -> Iterator[None]:
    """Turns an exception of the user's code into a Fault at its line."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        message = f"`{call.target}` cannot be built: {described(error)}"
        raise Fault(CANNOT_BUILD(message, call.key, origin=line_of_error(error))) from error
