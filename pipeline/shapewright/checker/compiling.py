"""Warns of a config that would take very long to compile."""

from shapewright.checker.findings import Findings
from shapewright.diagnostics import Code
from shapewright.plan import Plan

SLOW_TO_COMPILE = Code(
    "S213",
    "compiling will take many minutes",
    "A graph holds every step of a slice, so the time to compile a recurrent model grows with "
    "`buffer.slice_len`. `compile: auto` leaves an update of very many operations eager.",
    "warning",
)
_LONG_SLICE = 64


def check_compile(findings: Findings, plan: Plan) -> None:
    steps = max((buffer.recipe["slice_len"] or 0 for buffer in plan.buffers), default=0)
    networks = (n for learning in plan.learning.values() for n in learning.networks.values())
    if plan.compile is True and steps > _LONG_SLICE and any(n.memory for n in networks):
        message = f"`compile: true` unrolls a recurrent network over {steps} steps"
        fix = "use `compile: auto`, or shorter slices"
        findings.add(SLOW_TO_COMPILE(message, "compile", "buffer.slice_len", help=fix))
