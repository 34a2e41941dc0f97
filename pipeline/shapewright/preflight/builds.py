"""What `check --build` adds to a verdict."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace

from shapewright.checker import Verdict
from shapewright.config import Config
from shapewright.diagnostics import Diagnostic
from shapewright.runs.importing import runtime_imported
from shapewright.shapes.batches import agent_axes


class Builds:
    """Tries Plans, and each build only once: the points of a sweep mostly share theirs."""

    def __init__(self) -> None:
        self._found: dict[str, list[Diagnostic]] = {}

    def tried(self, verdict: Verdict, config: Config) -> Verdict:
        if (plan := verdict.plan) is None:
            return verdict
        built = {
            group: (own.networks, own.learner, own.recipe["_target_"])
            for group, own in plan.learning.items()
        }
        wrappers = plan.env.source.wrappers if plan.env else ()
        key = repr((built, wrappers, plan.scripts, plan.folders, agent_axes(plan.specs("env"))))
        if key not in self._found:
            with runtime_imported():
                from shapewright.learning.trial import try_build
            with redirect_stdout(sys.stderr):  # what a module prints must not land in the JSON
                self._found[key] = try_build(plan)
        found = tuple(map(config.locate, self._found[key]))
        is_sound = all(each.severity != "error" for each in found)
        return replace(
            verdict, diagnostics=verdict.diagnostics + found, plan=plan if is_sound else None
        )
