"""Checks the `env` section, and overrides that change the env but not its declared specs."""

from difflib import get_close_matches
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from shapewright.checker.findings import MISSING_KEY, UNUSED, Findings
from shapewright.checker.groups import agent_patterns, check_single_agent
from shapewright.checker.reading import choose, read_options
from shapewright.checker.sections import NO_ENV, EnvSection
from shapewright.component import Call, EnvAdapter, EnvSource, Target
from shapewright.component.env_adapter import Habits
from shapewright.component.target import is_dotted_name
from shapewright.config import Config
from shapewright.config.merging import ALIAS, MISSING, children
from shapewright.config.source import shipped_configs
from shapewright.diagnostics import Code, Fault, Size, listing
from shapewright.registry import components
from shapewright.shapes import Axis

UNTIED = Code(
    "S115",
    "an env argument contradicts the declaration",
    "A preset passes `agents.GROUP` to the env and derives its shapes from that count, so set that "
    "key instead of the argument. A new argument whose name is close to a known one counts as a "
    "typo. If it is not, list it in `env.shape_free_args` or use it in `dims`. A Gymnasium "
    "preset's arguments replace those that an id implies, so set them and not `env.id`.",
)
UNACCOUNTED = Code(
    "S116",
    "the env was changed, and its declared shapes were not",
    "The checker never runs an env, so it cannot know whether this change alters a shape. If it "
    "does, write the size as a formula of the argument in `dims`. If it does not, list the "
    "argument in `env.shape_free_args`. A run compares the live env with the declaration anyway.",
    "warning",
)

_TURN_BASED_ONLY, _PARALLEL_ONLY = ("rewards_from", "observe_waiting"), ("respawn", "autoreset")


def check_env(findings: Findings, env: EnvSection, groups: dict[str, Axis]) -> EnvAdapter | None:
    if env.library == NO_ENV:
        if not findings.is_set("dataset"):
            findings.wrong_value("env.library", "there is no `dataset` to learn from either")
        return None
    adapter = choose(findings, components(EnvAdapter), "env.library")
    _check_name(findings, env)
    if adapter and env.id and not env.target and not adapter.has_registry:
        findings.missing_key("env", "target", f"{env.library} envs have no ids")
    if adapter and env.turn_based and not adapter.has_turns:
        findings.wrong_value("env.turn_based", f"{env.library} envs have no turns")
    if adapter and env.wrappers and not adapter.takes_wrappers:
        findings.wrong_value("env.wrappers", f"{env.library} envs take no wrappers")
    _read_wrappers(findings, env)
    _check_versions(findings, env)
    if adapter:
        _check_habits(findings, env, adapter)
        if adapter.has_one_agent(env.id) and (adapter.single_agent or not env.groups):
            check_single_agent(findings, env.library, groups)
    if groups:
        _check_changes(findings, env, groups)
    return adapter() if adapter else None


def plan_env_source(
    findings: Findings, env: EnvSection, envs: int, groups: dict[str, Axis]
) -> EnvSource:
    config, public = findings.config, findings.config.printable_value("env")
    with_mask_leaf: list[str] = []
    for group, globs in agent_patterns(env, groups).items():
        if config.value(f"specs.{group}.observation.action_mask") is not MISSING:
            with_mask_leaf += globs
    return EnvSource(
        id=str(public["id"]) if env.id else None,
        target=public["target"] if env.target else None,
        args=public.get("args") or {},
        folders=config.folders,
        envs=envs,
        turn_based=env.turn_based,
        habits=Habits(**env.model_dump(include=set(Habits.model_fields))),
        action_bounds=env.action_bounds,
        plain_mask_leaves=tuple(with_mask_leaf),
        wrappers=_read_wrappers(findings, env),
    )


def _read_wrappers(findings: Findings, env: EnvSection) -> tuple[Call, ...]:
    sections = [f"env.wrappers.{index}" for index in range(len(env.wrappers))]
    return tuple(
        Call(target=wrapper.target, args=wrapper.args or {}, key=f"{key}.target")
        for key in sections
        if (wrapper := read_options(findings, Target, key))
    )


class _ProbedEnvSection(EnvSection):
    library: str = ""


def env_source(config: Config) -> tuple[str | None, EnvSource]:
    """Reads only the `env` section. Returns `env.library` (or None), and how to make the env."""
    findings = Findings(config)
    if env := read_options(findings, _ProbedEnvSection, "env"):
        _check_name(findings, env)
        _read_wrappers(findings, env)
        if env.library:
            choose(findings, components(EnvAdapter), "env.library")
    if findings.failed or env is None:
        raise Fault(*findings.diagnostics)
    return env.library or None, plan_env_source(findings, env, 2, {})


def _check_habits(findings: Findings, env: EnvSection, adapter: type[EnvAdapter]) -> None:
    for name in env.changed():
        if name not in adapter.habits:
            findings.wrong_value(f"env.{name}", f"it does not apply to {env.library} envs")
        elif name in _TURN_BASED_ONLY and not env.turn_based:
            findings.wrong_value(f"env.{name}", "it applies only to a `turn_based` env")
        elif name in _PARALLEL_ONLY and env.turn_based:
            findings.wrong_value(f"env.{name}", "a `turn_based` env needs no such option")


def _check_versions(findings: Findings, env: EnvSection) -> None:
    for package, version in (env.requires or {}).items():
        try:
            canonicalize_name(package, validate=True)
            Version(version)
        except ValueError:
            example = 'write a package and one version, as in `jaxmarl: "0.2.0"`'
            findings.wrong_value(f"env.requires.{package}", "this is no package's version", example)


def _check_name(findings: Findings, env: EnvSection) -> None:
    if env.id and env.target:
        findings.wrong_value("env.target", "`env.id` is set too", "keep one of them")
    elif not env.id and not env.target:
        fix = "name a registered env with `id`, or your own with `target: module.callable`"
        findings.add(MISSING_KEY("`env` needs `id` or `target`", "env.id", "env.target", help=fix))
    elif env.target and not is_dotted_name(env.target):
        findings.wrong_value("env.target", "should be `module.callable`")


class _Overrides:
    """Finds config keys that a file or an override changed after `specs` had been declared."""

    def __init__(self, config: Config, groups: dict[str, Axis]) -> None:
        self._config = config
        firsts = [setting for name in groups for setting in config.history(f"specs.{name}")[:1]]
        self._declared = min((setting.layer for setting in firsts), default=0)

    def was_declared(self, key: str) -> bool:
        return any(setting.layer <= self._declared for setting in self._config.history(key))

    def is_changed(self, key: str) -> bool:
        settings = self._config.history(key)
        earlier = [setting.value for setting in settings if setting.layer <= self._declared]
        return bool(settings) and earlier[-1:] != [settings[-1].value]

    def is_followed(self, key: str, *sections: str) -> bool:
        """Returns whether any of `sections` was set along with `key`'s last change, or after it."""
        layer = self._config.history(key)[-1].layer
        return any(s.layer >= layer for name in sections for s in self._config.history(name))


def _check_changes(findings: Findings, env: EnvSection, groups: dict[str, Axis]) -> None:
    config, overrides = findings.config, _Overrides(findings.config, groups)
    _check_arguments(findings, env, overrides)
    if env.library == "gymnasium" and overrides.is_changed("env.id"):
        _check_presets_arguments(findings, env)
    for key in ("env.id", "env.target"):
        if overrides.is_changed(key) and not overrides.is_followed(key, "specs", "dims"):
            fix = "declare this env in a file of its own, which starts from `custom`"
            findings.add(UNACCOUNTED("`specs` still describes another env", key, help=fix))
    for key in (f"env.shaping.{name}" for name in env.shaping or ()):
        if findings.is_set("dataset") and not overrides.was_declared(key):
            message = "a dataset's rewards are not shaped"
            findings.add(UNUSED(message, key, "dataset.path", help="remove it"))
    passed = config.sources("env.args")
    for key in (f"agents.{name}" for name in groups):
        is_withheld = overrides.is_changed(key) and key not in passed
        if is_withheld and not overrides.is_followed(key, "env"):
            fix = f"pass the count on in `env.args`, as `${{{key}}}`"
            findings.add(UNACCOUNTED(f"the env is not told of the new `{key}`", key, help=fix))


def _check_presets_arguments(findings: Findings, env: EnvSection) -> None:
    """Reports an error if the user changes `env.id` but keeps a preset's `env.args`.

    A Gymnasium id such as `Foraging-10x10-3p-3f-v3` implies arguments. The preset's would override
    them, and the run would train on another task than the id names.
    """
    config, presets = findings.config, shipped_configs().resolve()

    def is_the_presets(key: str) -> bool:
        files = [setting.origin.file for setting in config.history(key)]
        return all(file and Path(file).resolve().is_relative_to(presets) for file in files)

    kept = [n for n in env.args or () if all(map(is_the_presets, config.sources(f"env.args.{n}")))]
    if kept and not is_the_presets("env.id"):
        message = f"the preset's arguments would replace what this id says of {listing(kept)}"
        fix = "keep the preset's id and change `agents` or `env.args`, or `probe` the new id"
        findings.add(UNTIED(message, "env.id", help=fix))


def _check_arguments(findings: Findings, env: EnvSection, overrides: _Overrides) -> None:
    config = findings.config
    lookups = [dim.get("by") for _, dim in children(config.value("dims")) if isinstance(dim, dict)]
    accounted = {key for name in ("dims", "specs", "agents") for key in config.sources(name)}
    accounted |= {f"env.args.{name}" for name in (*env.shape_free_args, *lookups)}
    known = [name for name in env.args or () if overrides.was_declared(f"env.args.{name}")]
    known += env.shape_free_args
    for name in env.args or ():
        key = f"env.args.{name}"
        if not overrides.is_changed(key) or _check_alias(findings, key) or key in accounted:
            continue
        if name not in known and (meant := get_close_matches(name, known, 1, 0.85)):
            message = f"this env's declaration has no argument `{name}`"
            findings.reject(UNTIED(message, key, help=f"did you mean `{meant[0]}`?"))
        elif not overrides.is_followed(key, "specs", "dims"):
            message = f"the declared shapes do not account for the argument `{name}`"
            fix = "use it in `dims`, or list it in `env.shape_free_args` if it changes no shape"
            findings.add(UNACCOUNTED(message, key, help=fix))


def _check_alias(findings: Findings, key: str) -> bool:
    """Returns whether an overridden value of `key` was an interpolation, `${OTHER}`.

    Reports an error if `key` now differs from OTHER, because the shapes still follow OTHER.
    """
    config = findings.config
    for setting in config.history(key)[:-1]:
        if isinstance(setting.value, str) and (alias := ALIAS.fullmatch(setting.value)):
            if config.value(key) != config.value(alias[1]):
                value, tied = config.printable_value(key), config.printable_value(alias[1])
                message = f"`{key}` is {value}, but the shapes follow `{alias[1]}`, which is {tied}"
                sizes, fix = [Size(str(tied), alias[1])], f"set `{alias[1]}={value}` instead"
                findings.add(UNTIED(message, key, alias[1], sizes=sizes, help=fix))
            return True
    return False
