"""Finds where a live env differs from its declaration."""

from contextlib import closing

from shapewright.building import build
from shapewright.diagnostics import Diagnostic, Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.plan import Plan
from shapewright.runtime.envs.batched import batched_env
from shapewright.runtime.policies.multi_agent import random_policy
from shapewright.runtime.rollout.evaluation import rollout
from shapewright.runtime.trace import Trace
from shapewright.simulation.agent_index import AgentIndex
from shapewright.tracking import Sink

_STEPS = 200


def differences(plan: Plan) -> list[Diagnostic]:
    """Returns what differs in its agents and spaces, or else in a value of random play."""
    if plan.env is None:
        return [CANNOT_BUILD("there is no env to probe: `env.library` is `none`", "env.library")]
    try:
        with closing(build(plan.env.simulator, source=plan.env.source)) as simulator:
            index = AgentIndex(simulator, plan.env.patterns, plan.specs("env"))
        if found := [*index.misplaced(), *index.misdeclared()]:
            return found
        with closing(batched_env(plan, Trace(plan, Sink()), plan.seed)) as env:
            for _ in rollout(env, random_policy(plan), _STEPS):
                pass
    except Fault as fault:
        return list(fault.diagnostics)
    return []
