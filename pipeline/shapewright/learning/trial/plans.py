"""Tests all the networks and other user code that a Plan builds."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from shapewright.acting.opponents.scripted import script_maker
from shapewright.backend import randomness
from shapewright.component.target import Call
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.record import Warn, once_each
from shapewright.learning.learners import load_learners
from shapewright.learning.trial.learners import check_learners
from shapewright.learning.trial.networks import check_network
from shapewright.plan import Plan
from shapewright.shapes.batches import agent_axes
from shapewright.targets import bind_target, importing_from
from shapewright.usercode.source_lines import reporting_build_errors


def require_sound_networks(plan: Plan, warn: Warn) -> None:
    """Tests the Plan's networks on random inputs, and raises a Fault if one has an error."""
    with randomness.isolated(), importing_from(plan.folders):
        diagnostics = list(_check_networks(plan))
    errors: list[Diagnostic] = []
    first_error, first_warning = once_each(errors.append), once_each(warn)
    for diagnostic in diagnostics:  # an actor and a critic often share a problem
        (first_error if diagnostic.severity == "error" else first_warning)(diagnostic)
    if errors:
        raise Fault(*errors)


def try_build(plan: Plan) -> list[Diagnostic]:
    """Checks the networks and users' learners, and imports the wrappers and scripted policies.

    Returns the errors of the first step that fails, or else the warnings.
    """
    warnings: list[Diagnostic] = []
    warn = once_each(warnings.append)
    learners = [group.learner for group in plan.learning.values() if group.learner]
    wrappers = plan.env.source.wrappers if plan.env else ()
    try:
        require_sound_networks(plan, warn)
        with importing_from(plan.folders):
            for wrapper in wrappers:
                with _reporting(wrapper):
                    bind_target(wrapper, None)
            for script in plan.scripts:
                with _reporting(script):
                    script_maker(script)
        with _reporting(learners[0]) if learners else nullcontext():
            built = load_learners(plan.model_copy(update={"device": "cpu"}), None, warn)
        if plan.has_users_losses:
            with randomness.isolated(0), importing_from(plan.folders):
                warnings += check_learners(built)
    except Fault as fault:
        return list(fault.diagnostics)
    return warnings


def _check_networks(plan: Plan) -> Iterator[Diagnostic]:
    for group, learning in plan.learning.items():
        agents = agent_axes(plan.specs("env"))[group]
        for name, network in learning.networks.items():
            key = f"{network.section}.{'target' if 'target' in network.recipe else 'type'}"
            has_ratio = learning.has_ratio(group, name)
            for problem in check_network(network, agents, has_ratio=has_ratio):
                notes = (f"it is the network `{name}` of `{group}`", *problem.notes)
                yield replace(problem, keys=problem.keys or (key,), notes=notes)


def _reporting(call: Call) -> AbstractContextManager[None]:
    return reporting_build_errors(f"`{call.target}`", call.key)
