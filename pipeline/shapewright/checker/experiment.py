"""Reads all sections of a config, and checks each of them on its own."""

from shapewright.checker import sections
from shapewright.checker.declarations import declared_specs
from shapewright.checker.dims import Dims
from shapewright.checker.env_rules import check_env
from shapewright.checker.findings import WRONG_VALUE, Findings
from shapewright.checker.groups import read_groups
from shapewright.checker.learners import AlgorithmChoices
from shapewright.checker.opponents import PolicyAssignment
from shapewright.checker.reading import read_options, read_or_default
from shapewright.checker.study import check_study_labels
from shapewright.config.merging import select
from shapewright.shapes import ENV, Axis
from shapewright.shapes.batches import one_step
from shapewright.tracking.settings import UNSET_MODE, LoggerSection, wandb_objection


class Experiment:
    """A config's sections, each validated on its own. An invalid option gets its default."""

    def __init__(self, findings: Findings) -> None:
        self.top = read_or_default(findings, sections.TopLevel, "", *sections.SECTIONS)
        check_study_labels(findings)
        self.env = env = read_options(findings, sections.EnvSection, "env")
        """The `env` section, or None if it is invalid."""
        self.dims = Dims(findings)
        groups = read_groups(findings, env, self.dims)
        self.adapter = check_env(findings, env, groups) if env else None
        """The adapter of `env.library`, or None if the run has no env."""
        declared = declared_specs(findings, self.dims, groups, env, self.adapter)

        self.offline = offline = findings.is_set("dataset")
        dataset = read_options(findings, sections.DatasetSection, "dataset") if offline else None
        self.dataset = dataset
        self.assignment = PolicyAssignment(findings, env, groups, offline=offline)
        self.algorithms = AlgorithmChoices(findings, self.assignment.learners, offline=offline)
        self.collector = read_or_default(findings, sections.CollectorSection, "collector")
        self.buffer = read_or_default(findings, sections.BufferSection, "buffer", "transforms")
        if groups and not self.assignment.learners:
            self.buffer = sections.BufferSection()
        self.evaluation = read_or_default(findings, sections.EvalSection, "eval", "policies")
        self.checkpoint = read_or_default(findings, sections.CheckpointSection, "checkpoint")

        self.envs = Axis(ENV, self.collector.num_envs, "collector.num_envs")
        turn_based = env is not None and env.turn_based
        step = one_step(declared, self.envs, groups, turn_based=turn_based) if declared else {}
        self.step_specs = step
        """The declared specs of one step of all envs."""
        self.specs_are_valid = bool(declared) and all(map(findings.is_valid, ("specs", "agents")))
        self.logger = _read_logger(findings)


def _read_logger(findings: Findings) -> LoggerSection | None:
    """Reads the `logger` section, and reports early the names that W&B would reject."""
    logger, config = read_options(findings, LoggerSection, "logger"), findings.config
    if logger is None:
        return None
    for option in ("project", "group"):
        objection = wandb_objection(option, getattr(logger, option))
        if objection and logger.mode != "disabled":
            key = f"logger.{option}"
            is_path = option == "project" and "/" in logger.project
            fix = "a team's name goes in `logger.entity`" if is_path else None
            error = WRONG_VALUE(f"W&B refuses `{key}`: {objection}", key, help=fix)
            findings.add(error.as_warning() if config.run_folder else error)  # old runs must load
    if select(config.written.tree, "logger.mode") == UNSET_MODE:
        return LoggerSection(**logger.model_dump(exclude_unset=True, exclude={"mode"}))
    return logger
