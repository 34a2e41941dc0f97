"""Checks `env.sides`, as far as is possible without the live env's agent names."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from itertools import product

from shapewright.checker.findings import Findings
from shapewright.checker.opponents import BAD_ASSIGNMENT, SELF_PLAY
from shapewright.diagnostics import suggest
from shapewright.plan import EnvPlan, Plan

_SIDES = "env.sides"


def check_sides(
    findings: Findings, plan: Plan, teams: Collection[str], summing: Collection[str]
) -> None:
    """Checks `env.sides`, and that no policy reads an opponent's observations.

    `teams` are the groups that sum their agents' rewards. They must not span two sides either.
    `summing` are the config keys of the transforms that sum every group's rewards.
    """
    playing = plan.self_play.groups if plan.self_play else ()
    split, key = [*playing] if len(playing) == 1 else [], SELF_PLAY
    if plan.env and isinstance(sides := plan.env.sides, dict):
        groups = _groups_of_sides(findings, plan, plan.env, sides)
        split = [g for g in plan.learning if sum(g in side for side in groups.values()) > 1]
        key = SELF_PLAY if playing else _SIDES
        if playing and sum(not side.isdisjoint(playing) for side in groups.values()) < 2:
            message = "self-play needs two sides that learn, and `env.sides` has fewer"
            findings.add(BAD_ASSIGNMENT(message, _SIDES, SELF_PLAY, help="add the other side"))
    fix = "make each side a group" + (", or set `self_play=null`" if playing else "")
    for group, transform in product(split, summing):
        message = f"this transform adds up the rewards of `{group}`, its opponent's included"
        findings.add(BAD_ASSIGNMENT(message, transform, key, help=fix))
    if not playing and all(group in {p.group for p in plan.policies} for group in split):
        return  # the opponents may all be fixed policies, which a learner does not read
    for group in split:
        if (network := plan.learning[group].policy_network) and network.scope == "team":
            message = f"the policy of `{group}` reads its whole group, and so its opponent"
            findings.add(BAD_ASSIGNMENT(message, key, f"{network.section}.type", help=fix))
        if group in teams:
            message = f"the algorithm adds up the rewards of `{group}`, its opponent's included"
            findings.add(BAD_ASSIGNMENT(message, key, "algorithm.mixer", help=fix))


def _groups_of_sides(
    findings: Findings, plan: Plan, env: EnvPlan, sides: Mapping[str, tuple[str, ...]]
) -> dict[str, set[str]]:
    """Returns the groups that have agents on each side, and reports invalid entries."""
    if not sides:
        findings.reject(BAD_ASSIGNMENT("`env.sides` has no side", _SIDES, help="remove it"))
    owners: dict[str, str] = {}
    side_groups: dict[str, set[str]] = {side: set() for side in sides}
    for side, patterns in sides.items():
        key = f"{_SIDES}.{side}"
        if not patterns:
            findings.reject(BAD_ASSIGNMENT(f"the side `{side}` has no agents", key))
        for pattern in patterns:
            side_groups[side] |= (groups := _groups_matching(pattern, plan, env))
            if (owner := owners.setdefault(pattern, side)) != side:
                message = f"`{pattern}` is on both `{owner}` and `{side}`"
                findings.reject(BAD_ASSIGNMENT(message, key))
            elif not groups:
                message = f"`{pattern}` is no group, and no group has an agent of that name"
                findings.reject(BAD_ASSIGNMENT(message, key, help=suggest(pattern, plan.groups)))
    named = [name for name in owners if name not in plan.groups and not set(name) & set("*?[")]
    if len(named) > (agents := sum(plan.group_sizes.values())):
        message = f"`env.sides` names {len(named)} agents, but there are {agents}"
        findings.reject(BAD_ASSIGNMENT(message, _SIDES))
    return side_groups


def _groups_matching(pattern: str, plan: Plan, env: EnvPlan) -> set[str]:
    """Returns the groups that an `env.sides` entry (a group, an agent or a glob) may refer to."""
    if pattern in plan.groups:
        return {pattern}
    return {
        group
        for group in plan.groups
        for glob in env.patterns.get(group) or [f"{group}_*"]
        if fnmatchcase(pattern, glob) or fnmatchcase(glob, pattern)
    }
