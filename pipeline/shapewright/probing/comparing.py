"""Finds where a live env differs from its declaration."""

from contextlib import closing

from shapewright.acting.evaluation import new_rollout
from shapewright.acting.policy import random_policy
from shapewright.backend.trace import Trace
from shapewright.component import EnvAdapter
from shapewright.component.env_adapter import Habits
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD, ENV_HABIT
from shapewright.envs.agent_index import AgentIndex
from shapewright.envs.placement import env_maker
from shapewright.plan import Plan
from shapewright.probing.audit import audit_env
from shapewright.probing.survey import no_spaces_error
from shapewright.registry import components
from shapewright.tracking import Sink

_STEPS = 200


def unsettled_habits(plan: Plan) -> list[Diagnostic]:
    """Returns a warning for each habit of the env that the config does not account for."""
    assert plan.env is not None
    adapter = components(EnvAdapter)[plan.config["env"]["library"]]()
    audit, habits = audit_env(adapter, plan.env.source), plan.env.source.habits
    unset = [
        ENV_HABIT(
            reason, f"env.{name}", help=f"set `env.{name}: {str(value).lower()}`"
        ).as_warning()
        for name, (value, reason) in audit.options.items()
        if getattr(habits, name) == Habits.model_fields[name].default != "auto"
    ]
    return [*unset, *audit.warnings]


def differences(plan: Plan) -> list[Diagnostic]:
    """Returns errors in the env's agents and spaces or, if there are none, in random play."""
    if plan.env is None:
        return [CANNOT_BUILD("there is no env to probe: `env.library` is `none`", "env.library")]
    if plan.env.gives_arrays:
        return [no_spaces_error()]
    warnings: list[Diagnostic] = []
    try:
        with closing(env_maker(plan)()) as simulator:
            index = AgentIndex(simulator, plan.env.patterns, plan.specs("env"))
        if errors := [*index.misplaced(), *index.misdeclared()]:
            return errors
        trace = Trace(plan, Sink(), warnings.append)
        with new_rollout(random_policy(plan), plan.groups, None, trace, plan.seed) as rollout:
            for _ in rollout.play_episodes(_STEPS):
                pass
    except Fault as fault:
        return [*fault.diagnostics, *warnings]
    return warnings
