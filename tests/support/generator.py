"""Makes random configs that are valid by construction, and plants faults in them.

It follows shapes through transforms with a small model of its own, and none of the checker's code,
so that the two can disagree.
"""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import count
from math import prod
from random import Random

KINDS = ["continuous", "categorical", "multi_categorical", "one_hot", "multi_one_hot", "binary"]
AXES = [
    [],
    ["feature"],
    ["feature"],
    ["entity", "feature"],
    ["feature", "entity"],
    ["row", "col", "piece"],
    ["height", "width"],
    ["height", "width", "channel"],
    ["channel", "height", "width"],
]
OUR_NAMES = [
    *("reward", "action", "action_mask", "mask", "acting", "observation", "agent_id", "hidden"),
    *("advantage", "value", "draw", "log_prob", "steps_to_next_obs", "td_error", "eval"),
]
"""Names that have a role elsewhere in a batch, and must have none as a leaf's or a group's."""


@dataclass(frozen=True)
class Leaf:
    family: str
    """`numbers`, `indices` or `bits`: all that decides which transforms apply."""
    axes: dict
    dtype: str
    classes: tuple = ()
    """Of indices: one number for all, or one for each element of the last axis."""
    is_multi: bool = False
    start: int = 0


@dataclass
class Case:
    config: dict
    leaves: dict = field(default_factory=dict)
    """What the networks are to read, by key."""
    parts: list = field(default_factory=list)
    """The names of what has been varied since."""


class Generator:
    def __init__(self, seed):
        self.rng = Random(seed)
        self.favourite = self.rng.choice([2, 3])
        self.names = count()
        self.recalls = Random(f"last action {seed}")

    def size(self):
        """Mostly 1, or the one size that this config uses for everything."""
        return self.rng.choice(
            [1, 1, self.favourite, self.favourite, self.favourite, self.rng.randint(1, 5)]
        )

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def spec(self, *, action=False):
        rng = self.rng
        kind = rng.choice(KINDS + ["continuous"] * (1 if action else 4))
        names = rng.choice(AXES[:4] if action else AXES)
        if action and self.maybe(0.4):
            kind, names = rng.choice([("categorical", []), ("one_hot", ["feature"])])
        if kind in ("one_hot", "binary"):
            names = names or ["feature"]
        axes = {name: 3 if name == "channel" and self.maybe() else self.size() for name in names}
        spec = {"kind": kind, "shape": [{name: size} for name, size in axes.items()]}
        if kind.startswith("multi_"):
            nvec = [self.size() for _ in range(self.size())]
            if kind == "multi_one_hot":
                return {"kind": kind, "nvec": nvec}, Leaf("bits", {"class": sum(nvec)}, "bool")
            return {"kind": kind, "nvec": nvec}, Leaf(
                "indices", {"choice": len(nvec)}, "int64", tuple(nvec), True
            )
        if kind == "categorical":
            spec |= {"n": self.size(), "start": rng.choice([0, 0, 1, -2])}
            return spec, Leaf("indices", axes, "int64", (spec["n"],), start=spec["start"])
        if kind != "continuous":
            spec["dtype"] = rng.choice(["bool", "int8", "float32"])
            return spec, Leaf("bits", axes, spec["dtype"])
        spec["dtype"] = rng.choice(
            ["float32", "float64"] + ([] if action else ["uint8", "uint8", "int16", "bool"])
        )
        if spec["dtype"] == "int16":
            spec |= {"low": -7, "high": 9}
        elif spec["dtype"] not in ("uint8", "bool"):
            highs = [0.1 + place for place in range(list(axes.values())[-1])] if axes else 0.1
            spec |= rng.choice(
                [{}, {"low": -1, "high": 1}, {"low": 0.3}, {"low": -0.1, "high": highs}]
            )
        return spec, Leaf("numbers", axes, spec["dtype"])

    def observation(self, key, leaves, depth=0):
        if depth > 1 or self.maybe(0.6 + 0.3 * depth):
            spec, leaves[key] = self.spec()
            return spec
        pool = (
            [*OUR_NAMES, "next", "state", "done", "terminated", "truncated", "index"]
            if self.maybe()
            else ["left", "right", "pixels"]
        )
        names = self.rng.sample(pool, self.rng.randint(1, 3))
        return {name: self.observation(f"{key}.{name}", leaves, depth + 1) for name in names}

    def case(self):
        rng, leaves, specs = self.rng, {}, {}
        names = ["reds", "blues"]
        if self.maybe(0.3):
            names = rng.sample([name for name in OUR_NAMES if name != "action_mask"], 2)
        agents = {name: self.size() for name in names[: rng.choice([1, 1, 2])]}
        for group in agents:
            action, leaf = self.spec(action=True)
            specs[group] = {
                "observation": self.observation(f"{group}.observation", leaves),
                "action": action,
            }
            if action["kind"] not in ("continuous", "binary") and self.maybe():
                width = prod(leaf.axes.values()) * action.get("n", 1)
                specs[group]["action_mask"] = {
                    "kind": "binary",
                    "shape": [sum(action.get("nvec", [width]))],
                }
        if self.maybe(0.4):
            specs["state"] = self.observation("state", leaves)
        args = {
            "groups": {group: {"agents": n, **specs[group]} for group, n in agents.items()},
            "state": specs.get("state"),
            "length": self.size() + 1,
            "ending": rng.choice(["terminated", "truncated"]),
            "dies": {str(rng.randrange(sum(agents.values()))): 1} if self.maybe() else {},
        }
        envs, steps = self.size(), self.size()
        critic = rng.choice(["independent", "centralised"])
        agent_rows = self.maybe() and (critic == "independent" or "state" in specs)
        rows = envs * steps * (min(agents.values()) if agent_rows else 1)
        transforms = self.chain(leaves, agents, on_samples=False)
        if self.recalls.random() < 0.1:
            transforms.append(self.last_action(leaves, specs, next(iter(agents))))
        config = {
            "seed": rng.randrange(1000),
            "agents": agents,
            "env": {
                "library": "pettingzoo",
                "target": "toy_envs.Echo",
                "args": deepcopy(args),
                "groups": {group: f"{group}_*" for group in agents},
            },
            "specs": specs,
            "transforms": transforms,
            "algorithm": {"critic": critic, "share_parameters": self.maybe(), "epochs": 1},
            "model": {
                "type": rng.choice(["auto", "auto", "mlp"]),
                "hidden": [self.size()] * rng.randrange(3),
            },
            "collector": {
                "num_envs": envs,
                "frames_per_batch": envs * steps,
                "total_frames": 2 * envs * steps,
            },
            "buffer": {
                "layout": ["env", "time", "agent"][: 3 if agent_rows else 2],
                "batch_size": min(rows, self.size()),
                "transforms": self.chain(leaves, agents, on_samples=True)
                if self.maybe(0.4)
                else [],
            },
            "logger": {"mode": "disabled"},
        }
        if self.maybe(0.7):
            self.try_cnn(config, leaves)
        self.vary_ppo(config["algorithm"])
        self.learn_otherwise(config, rows)
        self.declare_habits(config)
        if "turn_based" not in config["env"] and self.maybe(0.2):
            as_arrays(config)
        if self.maybe(0.2):
            config["env"]["compiled"] = rng.choice(["auto", False])
        if config["seed"] % 4 == 0:
            config["buffer"]["renormalize"] = False
        return Case(config, leaves)

    def last_action(self, leaves, specs, group):
        action = specs[group]["action"]
        sizes = [size for axis in action.get("shape", ()) for size in axis.values()]
        width = sum(action.get("nvec", ())) or prod(sizes) * action.get("n", 1)
        family = "numbers" if action["kind"] == "continuous" else "bits"
        leaves[f"{group}.last_action"] = Leaf(family, {"feature": width}, "float32")
        return {"type": "last_action", "keys": [group]}

    def try_cnn(self, config, leaves):
        """A `cnn` needs a picture for each group, and in a state that critics and mixers read."""
        pictured = {key.split(".")[0] for key, leaf in leaves.items() if is_picture(leaf)}
        if pictured >= set(config["specs"]):
            config["model"] |= {"type": "cnn", "channels": [self.size()] * self.rng.randint(1, 2)}

    def vary_ppo(self, algorithm):
        options = {"normalize_values": True, "huber_delta": 0.5, "value_clip": 0.2}
        options |= {"share_trunk": algorithm["critic"] == "independent"}
        algorithm |= {name: value for name, value in options.items() if self.maybe(0.3)}

    def declare_habits(self, config):
        env, has_slices = config["env"], "slice_len" in config["buffer"]
        options = {"reseed": self.maybe(), "ignore": ["action_masks", "running_statistics"]}
        options["ignore"].append("reset_mask")
        options |= {"action_bounds": "declared"}
        if env.get("turn_based"):
            options |= {"rewards_from": self.rng.choice(["last", "rewards"])}
            options |= {"observe_waiting": has_slices}
        else:
            options |= {"respawn": self.maybe(), "autoreset": self.maybe()}
        env |= {name: value for name, value in options.items() if self.maybe(0.25)}

    def learn_otherwise(self, config, rows):
        """Changes PPO on uniform samples into anything else that fits the actions."""
        rng, buffer, specs = self.rng, config["buffer"], config["specs"]
        steps = config["collector"]["frames_per_batch"] // config["collector"]["num_envs"]
        has_turns = self.maybe(0.2) and "state" not in specs
        if has_turns:
            config["env"] |= {"target": "toy_envs.echo_in_turns", "turn_based": True}
        has_teams = "agent" not in buffer["layout"]
        options = {
            group: self.off_policy(specs[group]["action"], has_teams, has_turns)
            for group in config["agents"]
        }
        is_off_policy = all(options.values())
        if is_off_policy:
            first, *others = options
            config["algorithm"] = options[first] | {
                "groups": {name: options[name] for name in others}
            }
            held = rng.choice([steps, steps + 1, 3 * steps])
            buffer["capacity"] = held * config["collector"]["num_envs"]
            buffer["n_step"] = min(held, self.size())
            buffer["sampler"] = rng.choice(["uniform", "prioritized"])
        buffer["storage"] = rng.choice(["memory", "memory", "disk"])
        if self.maybe(0.4):
            length = min(steps, self.size())
            buffer |= {
                "sampler": "slice",
                "slice_len": length,
                "batch_size": length * min(rows // length, self.size()),
            }
            can_recur = not is_off_policy or all(
                each["type"] == "q_learning" for each in options.values()
            )
            if can_recur and self.maybe(0.7):
                config["model"]["groups"] = {
                    rng.choice(list(options)): {"type": "gru", "units": self.size()}
                }
                buffer["n_step"] = 1

    def families(self, action):
        """The off-policy algorithms that can learn an action."""
        sizes = [size for axis in action.get("shape", ()) for size in axis.values()]
        choices = len(action.get("nvec", ())) or prod(
            sizes[: -1 if action["kind"] == "one_hot" else None]
        )
        if action["kind"] == "continuous":
            return ["ddpg", "sac"] if "high" in action else []
        is_one_choice = choices == 1 and action["kind"] != "binary"
        return ["q_learning", "q_learning", "sac"] if is_one_choice else []

    def off_policy(self, action, has_teams, has_turns):
        families = self.families(action)
        if not families or self.maybe(0.15):
            return None
        options = {
            "type": self.rng.choice(families),
            "updates": 2,
            "share_parameters": self.maybe(),
        }
        if options["type"] == "q_learning":
            return options | {
                "double_q": self.rng.choice([None, True, False]),
                "mixer": self.rng.choice(
                    ["none", "vdn", "qmix"] if has_teams and not has_turns else ["none"]
                ),
            }
        return options | {
            "critic": self.rng.choice(["independent", "centralised"][: 1 + has_teams])
        }

    def chain(self, leaves, agents, *, on_samples):
        """Changes `leaves` as the transforms that it returns will."""
        names = ["cast", "flatten", "permute", "pad", "one_hot", "to_image", "resize", "grayscale"]
        names += ["scale", "clip", "concat", "torchrl"]
        names += ["concat", "grayscale", "resize", "to_image", "one_hot"] * 2  # these seldom apply
        names += [] if on_samples else ["stack_frames", "normalize", "agent_id", "step_limit"]
        names += [] if on_samples else ["team_reward"]
        chain, wanted = [], self.rng.randint(0, 5)
        for name in self.rng.choices(names, k=4 * wanted):
            for key in self.rng.sample(list(leaves), len(leaves)) if len(chain) < wanted else ():
                if (options := self.transform(name, key, leaves, agents)) is not None:
                    chain.append({"type": name, **options})
                    break
        return chain

    def transform(self, name, key, leaves, agents):
        if name == "team_reward":
            return {"reduce": self.rng.choice(["sum", "mean"])}
        if name == "step_limit":
            return {"steps": self.size()}
        if name == "agent_id":
            group = self.rng.choice(list(agents))
            if f"{group}.agent_id" in leaves:
                return None
            leaves[f"{group}.agent_id"] = Leaf("bits", {"id": agents[group]}, "float32")
            return {"keys": [group]}
        if name == "concat":
            return self.concat(key, leaves)
        options = self.options(name, key, leaves[key])
        if options is None or after(name, options, leaves[key]) is None:
            return None
        keys = [key] if name == "torchrl" or self.maybe() else None
        for each in keys or leaves:
            leaves[each] = after(name, options, leaves[each]) or leaves[each]
        return {**options, "keys": keys} if keys else options

    def options(self, name, key, leaf):
        rng, names = self.rng, list(leaf.axes)
        axis = rng.choice(names) if names else None
        match name:
            case "cast":
                return {"dtype": rng.choice(["float32", "float64"])}
            case "flatten" if names and self.maybe():
                start = rng.randrange(len(names))
                return {"axes": names[start : rng.randint(start + 1, len(names))]}
            case "permute":
                return {"axes": rng.sample(names, rng.randint(1, len(names)))} if names else None
            case "pad":
                return {"axis": axis, "size": leaf.axes[axis] + rng.randrange(3)} if names else None
            case "stack_frames":
                return {"n": self.size(), "axis": axis if self.maybe() else None}
            case "resize":
                return {"height": self.size(), "width": rng.choice([self.size(), 10])}
            case "scale":
                return {"factor": rng.choice([0.1, -3]), "offset": rng.choice([0, 0.7])}
            case "clip":
                return rng.choice([{"low": 0, "high": 1}, {"high": 2}, {"low": 1}])
            case "torchrl":
                shape = [
                    {name: size}
                    for name, size in {**leaf.axes, f"extra{next(self.names)}": 1}.items()
                ]
                output = {key: {"kind": "continuous", "shape": shape, "dtype": leaf.dtype}}
                return {"target": "UnsqueezeTransform", "args": {"dim": -1}, "output": output}
        return {}

    def concat(self, key, leaves):
        def around(leaf):
            return list(leaf.axes.items())[:-1], leaf.family == "indices", leaf.start

        owner, first = key.partition(".")[0], leaves[key]
        own = [each for each in leaves if each.partition(".")[0] == owner]
        keys = [key] + [
            each for each in own if each != key and around(leaves[each]) == around(first)
        ]
        if len(keys) < 2 or any(each.endswith(".observation") for each in set(own) - set(keys)):
            return None
        parts = [leaves.pop(each) for each in keys]
        widths = [list(part.axes.values())[-1] if part.axes else 1 for part in parts]
        axes = {**first.axes, (list(first.axes) or ["feature"])[-1]: sum(widths)}
        dtypes = {part.dtype for part in parts}
        floats = sorted(dtype for dtype in dtypes if dtype.startswith("float"))
        dtype = first.dtype if len(dtypes) == 1 else floats[-1] if floats else "int64"
        family = "numbers" if any(part.family == "numbers" for part in parts) else first.family
        leaf = replace(first, family=family, axes=axes, dtype=dtype)
        if family == "indices" and any(p.is_multi or p.classes != first.classes for p in parts):
            rows = [
                p.classes * (1 if p.is_multi else n) for p, n in zip(parts, widths, strict=True)
            ]
            leaf = replace(leaf, classes=sum(rows, ()), is_multi=True)
        into = (
            "observation" if len(keys) == len(own) and self.maybe() else f"joined{next(self.names)}"
        )
        prefix = owner if owner == "state" else f"{owner}.observation"
        leaves[prefix if into == "observation" else f"{prefix}.{into}"] = leaf
        return {"keys": keys, "into": into}


def as_arrays(config):
    """Has the same envs stepped as one batch."""
    config["env"] = {
        "library": "arrays",
        "target": "array_envs.Echoes",
        "args": config["env"]["args"],
    }
    return config


def is_picture(leaf):
    return {"height", "width"} <= set(leaf.axes) and leaf.family != "indices"


def after(name, options, leaf):
    """The leaf after a transform, or None if that does not apply to it."""
    axes, names = leaf.axes, list(leaf.axes)
    is_numbers, is_grid = leaf.family == "numbers", {"height", "width"} <= set(names)
    floats = "float64" if leaf.dtype == "float64" else "float32"
    named = options.get("axes") or [*filter(None, [options.get("axis")])]
    if not set(named) <= set(names):
        return None
    match name:
        case "cast":
            return replace(leaf, dtype=options["dtype"])
        case "flatten" if names:
            merged = named or names
            start, stop = names.index(merged[0]), names.index(merged[0]) + len(merged)
            if names[start:stop] != merged or (len(merged) > 1 and "_".join(merged) in names):
                return None
            items, size = list(axes.items()), prod(axes[each] for each in merged)
            repeats = size // axes[names[-1]] if leaf.is_multi and stop == len(names) else 1
            merged_axes = dict([*items[:start], ("_".join(merged), size), *items[stop:]])
            return replace(leaf, axes=merged_axes, classes=leaf.classes * repeats)
        case "permute":
            moved = iter(named)
            order = [next(moved) if each in named else each for each in names]
            if leaf.is_multi and order[-1] != names[-1]:
                leaf = replace(leaf, is_multi=False, classes=(max(leaf.classes),))
            return replace(leaf, axes={each: axes[each] for each in order})
        case "pad" if (added := options["size"] - axes[named[0]]) >= 0:
            more = (1,) * added if leaf.is_multi and named == names[-1:] else ()
            return replace(
                leaf, axes={**axes, named[0]: options["size"]}, classes=leaf.classes + more
            )
        case "stack_frames" if named:
            repeats = options["n"] if leaf.is_multi and named == names[-1:] else 1
            return replace(
                leaf,
                axes={**axes, named[0]: axes[named[0]] * options["n"]},
                classes=leaf.classes * repeats,
            )
        case "stack_frames" if "frame" not in names:
            return replace(leaf, axes={"frame": options["n"], **axes})
        case "one_hot" if leaf.family == "indices":
            kept = dict(list(axes.items())[: -1 if leaf.is_multi else None])
            return (
                None
                if "class" in kept
                else Leaf("bits", {**kept, "class": sum(leaf.classes)}, "float32")
            )
        case "to_image" if is_grid and leaf.family != "indices":
            image = {each: axes.get(each, 1) for each in ("channel", "height", "width")}
            rest = {each: size for each, size in axes.items() if each not in image}
            return replace(leaf, axes=rest | image, dtype="float32")
        case "resize" if is_grid and is_numbers:
            return replace(leaf, axes=axes | options)
        case "grayscale" if is_numbers and axes.get("channel") == 3:
            return replace(leaf, axes=axes | {"channel": 1})
        case "scale" | "normalize" if is_numbers:
            return replace(leaf, dtype=floats)
        case "clip" if is_numbers and (leaf.dtype != "bool" or options.get("high", 1) <= 1):
            return leaf
        case "torchrl" if is_numbers:
            ((_, spec),) = options["output"].items()
            return replace(leaf, axes={k: v for axis in spec["shape"] for k, v in axis.items()})
    return None
