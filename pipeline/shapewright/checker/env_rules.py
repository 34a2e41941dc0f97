"""The `env` section, and overrides that may have changed the env but not its declaration."""

from difflib import get_close_matches

from shapewright.checker.findings import Findings
from shapewright.checker.reading import MISSING_KEY, choose, missing_key, wrong_value
from shapewright.checker.roster import check_single_agent
from shapewright.checker.sections import EnvSection
from shapewright.component import EnvAdapter
from shapewright.config.merging import ALIAS
from shapewright.diagnostics import Code, Size
from shapewright.registry import components
from shapewright.shapes import Axis

UNTIED = Code(
    "S115",
    "an env argument contradicts the declaration",
    "A preset passes `agents.GROUP` to the env and works its shapes out from it, so set that key "
    "and not the argument. An argument that is nearly the name of another is taken for a typo: "
    "if it is real, list it in `env.shape_free_args` or use it in `dims`.",
)
UNACCOUNTED = Code(
    "S116",
    "the env was changed, and its declared shapes were not",
    "The checker never runs an env, so it cannot know whether this change alters a shape. If it "
    "does, write the size as a formula of the argument in `dims`. If it does not, list the "
    "argument in `env.shape_free_args`. A run compares the live env with the declaration anyway.",
    "warning",
)


def check_env(findings: Findings, env: EnvSection, roster: dict[str, Axis]) -> EnvAdapter | None:
    adapter = choose(findings, components(EnvAdapter), "env.library")
    if env.id and env.target:
        wrong_value(findings, "env.target", "`env.id` is set too", "keep one of them")
    elif not env.id and not env.target:
        fix = "name a registered env with `id`, or your own with `target: module.callable`"
        findings.add(MISSING_KEY("`env` needs `id` or `target`", "env.id", "env.target", help=fix))
    elif env.target:
        parts = env.target.split(".")
        if len(parts) < 2 or not all(part.isidentifier() for part in parts) or parts[-1] == "py":
            wrong_value(findings, "env.target", "should be `module.callable`")
    elif adapter and not adapter.has_registry:
        missing_key(findings, "env", "target", f"{env.library} envs have no ids")
    if adapter and adapter.single_agent:
        check_single_agent(findings, env.library, roster)
    _check_changes(findings, env, roster)
    return adapter() if adapter else None


def _check_changes(findings: Findings, env: EnvSection, roster: dict[str, Axis]) -> None:
    config = findings.config
    # A change counts when it comes from a later layer than the one that declared the shapes.
    declared = min((config.history(f"specs.{name}") or [None])[0] or (0,) for name in roster or [""])[0]

    def changed(key: str) -> bool:
        settings = config.history(key)
        earlier = [setting.value for setting in settings if setting.layer <= declared]
        return bool(settings) and settings[-1].layer > declared and earlier[-1:] != [settings[-1].value]

    def redeclared(key: str) -> bool:
        shapes = (*config.history("specs"), *config.history("dims"))
        return any(setting.layer >= config.history(key)[-1].layer for setting in shapes)

    dims = config.value("dims")
    lookups = [dim.get("by") for dim in dims.values() if isinstance(dim, dict)] if isinstance(dims, dict) else []
    used = {key for section in ("dims", "specs", "agents") for key in config.sources(section)}
    used |= {f"env.args.{name}" for name in (*env.shape_free_args, *lookups)}
    args = env.args or {}
    settled = [name for name in args if config.history(f"env.args.{name}")[:1] and config.history(f"env.args.{name}")[0].layer <= declared]
    for name in args:
        key = f"env.args.{name}"
        if not changed(key) or _check_tie(findings, key) or key in used:
            continue
        known = [other for other in (*settled, *env.shape_free_args) if other != name]
        if name not in settled and (meant := get_close_matches(name, known, 1, 0.85)):
            message = f"this env's declaration has no argument `{name}`"
            findings.reject(UNTIED(message, key, help=f"did you mean `{meant[0]}`?"))
        elif not redeclared(key):
            message = f"the declared shapes do not account for the argument `{name}`"
            fix = "use it in `dims`, or list it in `env.shape_free_args` if it changes no shape"
            findings.add(UNACCOUNTED(message, key, help=fix))
    for key in ("env.id", "env.target"):
        if roster and changed(key) and not redeclared(key):
            fix = "declare this env in a file of its own, which starts from `custom`"
            findings.add(UNACCOUNTED("`specs` still describes another env", key, help=fix))
    passed = config.sources("env.args")
    for key in (f"agents.{name}" for name in roster):
        edits = [setting.layer for setting in config.history("env")]
        if changed(key) and key not in passed and max(edits, default=0) < config.history(key)[-1].layer:
            fix = f"pass the count on in `env.args`, as `${{{key}}}`"
            findings.add(UNACCOUNTED(f"the env is not told of the new `{key}`", key, help=fix))


def _check_tie(findings: Findings, key: str) -> bool:
    """Whether an argument used to stand for another key. If so, the two must still agree."""
    config = findings.config
    for setting in config.history(key)[:-1]:
        if isinstance(setting.value, str) and (alias := ALIAS.fullmatch(setting.value)):
            if config.value(key) != config.value(alias[1]):
                ours, theirs = config.shown(key), config.shown(alias[1])
                findings.add(
                    UNTIED(
                        f"`{key}` is {ours}, but the shapes follow `{alias[1]}`, which is {theirs}",
                        key,
                        alias[1],
                        sizes=[Size(str(theirs), alias[1])],
                        help=f"set `{alias[1]}={ours}` instead",
                    )
                )
            return True
    return False
