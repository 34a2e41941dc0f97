"""Gives a generated config a share of team models, users' code, schedules, metrics and padding."""

from random import Random

from generator import Generator

LEARNERS = {
    "ppo": "PpoLearner",
    "ddpg": "DdpgLearner",
    "sac": "SacLearner",
    "q_learning": "QLearner",
    "mat": "MatLearner",
    "pqn": "PqnLearner",
    "facmac": "FacmacLearner",
}


class Variations:
    def __init__(self, seed, case):
        self.rng, self.config, self.leaves = Random(f"own {seed}"), case.config, case.leaves
        self.has_teams = "agent" not in self.config["buffer"]["layout"]
        self.parts = []
        """What it has added, by name."""

    def maybe(self, name, chance):
        self.parts += [name] * (is_chosen := self.rng.random() < chance)
        return is_chosen

    def apply(self):
        config = self.config
        algorithms = [config["algorithm"], *config["algorithm"].get("groups", {}).values()]
        self.models(algorithms)
        for options in algorithms:
            self.algorithm(options)
        self.measures()
        self.as_in_papers(algorithms)
        self.pad()
        self.scoring()
        self.own_methods(algorithms)
        return self.parts

    def model(self):
        kinds = ["module", "mlp"] + ["attention", "gnn", "team module"] * self.has_teams
        self.parts.append(kind := self.rng.choice(kinds))
        size = self.rng.randint(1, 3)
        if kind.endswith("module"):
            name, scope = ("DeepSet", "team") if kind == "team module" else ("Flat", "agent")
            return {
                "type": "module",
                "target": f"user_modules.{name}",
                "scope": scope,
                "args": {"width": size},
            }
        options = {
            "attention": {"heads": size, "width": 2 * size},
            "gnn": {"layers": size, "width": size},
        }
        group, *others = self.config["agents"]
        places = [
            k
            for k, leaf in self.leaves.items()
            if k.startswith(f"{group}.") and leaf.family == "numbers"
        ]
        if kind == "gnn" and places and not others and self.maybe("radius", 0.7):
            options["gnn"] |= {
                "radius": 0.5,
                "position": places[0].partition(".")[2],
                "coordinates": [0],
            }
        return {"type": kind, **options.get(kind, {})}

    def models(self, algorithms):
        model, buffer = self.config["model"], self.config["buffer"]
        groups = model.get("groups", {})
        if "slice_len" in buffer and not groups and self.maybe("recurrent", 0.3):
            groups, buffer["n_step"] = (
                {self.rng.choice([*self.config["agents"]]): {"type": "gru", "units": 2}},
                1,
            )
        for own in groups.values():
            own["type"] = "lstm" if self.maybe("lstm", 0.5) else "gru"
        model = self.model() if self.rng.random() < 0.3 else model
        self.config["model"] = model | ({"groups": groups} if groups else {})
        has_critic = any(each.get("mixer", "qmix") == "qmix" for each in algorithms)
        if has_critic and self.maybe("model.critic", 0.25):
            self.config["model"]["critic"] = self.model()

    def algorithm(self, options):
        family, schedules = options.get("type", "ppo"), ["constant", "linear", "cosine"]
        options["lr_schedule"] = self.rng.choice(schedules)
        base = "MixedQLearner" if options.get("mixer", "none") != "none" else LEARNERS[family]
        if family == "ppo":
            options["entropy_schedule"] = self.rng.choice(schedules)
            if self.has_teams and self.maybe("happo", 0.3):
                options |= {"sequential": True, "share_parameters": False}
                base = "HappoLearner"
        elif "critic" in options:
            if options["critic"] == "centralised" and not self.maybe("all actions", 0.7):
                options["critic_actions"] = "group"
            if family == "ddpg":
                options["teammate_actions"] = self.rng.choice(["replayed", "current"])
        options["learner"] = None
        if self.maybe("learner", 0.2):
            options |= {"learner": f"user_learners.Decaying{base}", "args": {"decay": 0.1}}

    def own_methods(self, algorithms):
        """Adds a user's memory, extra output, mixer or reward, or turns to a newer algorithm."""
        config, buffer, model = self.config, self.config["buffer"], self.config["model"]
        has_slices, is_replayed = "slice_len" in buffer, "type" in algorithms[0]
        acts_together = self.has_teams and "turn_based" not in config["env"]
        if not is_replayed and acts_together and self.maybe("mat", 0.15):
            for name in ("critic", "share_parameters", "share_trunk", "sequential"):
                algorithms[0].pop(name, None)
            algorithms[0] |= {"type": "mat", "width": 4, "heads": self.rng.choice([1, 2])}
            model.pop("critic", None)
        elif not is_replayed and self.has_one_choice() and self.maybe("pqn", 0.7):
            mixer = self.rng.choice(["vdn", "qmix"]) if acts_together else "none"
            algorithms[0] = config["algorithm"] = {"type": "pqn", "epochs": 1, "mixer": mixer}
            model.pop("critic", None)
        for options in algorithms:
            self.newer_options(options, has_slices, acts_together)
        for own in model.get("groups", {}).values():
            if self.maybe("a user's memory", 0.4):
                scope = self.rng.choice(["agent", "team"][: 1 + self.has_teams])
                width = own.pop("units")
                own |= {"type": "module", "target": "user_methods.Gru", "scope": scope}
                own |= {"memory": width, "args": {"width": width}}
                if self.maybe("extra_outputs", 0.5):
                    own["args"]["extra"], own["extra_outputs"] = 2, {"extra": 2}
            elif self.has_teams and self.maybe("a team's memory", 0.3):
                own |= {"type": self.rng.choice(["attention", "gnn"]), "memory": own.pop("units")}
        if is_replayed and model.get("groups") and self.maybe("burn_in", 0.5):
            buffer["burn_in"] = self.rng.randint(1, 3)

    def has_one_choice(self):
        actions = [self.config["specs"][group]["action"] for group in self.config["agents"]]
        return all("q_learning" in Generator(0).families(action) for action in actions)

    def newer_options(self, options, has_slices, acts_together):
        family, is_alone = options.get("type", "ppo"), len(self.config["agents"]) == 1
        if family == "ddpg" and is_alone and acts_together and self.maybe("facmac", 0.4):
            for name in ("critic", "critic_actions", "critic_lr", "teammate_actions"):
                options.pop(name, None)
            options |= {"type": "facmac", "mixer": self.rng.choice(["vdn", "qmix"])}
        if options.get("mixer") == "qmix" and family == "q_learning" and self.maybe("qplex", 0.4):
            options["mixer"] = "qplex"
        elif options.get("mixer") == "vdn" and is_alone and self.maybe("a user's mixer", 0.5):
            options["mixer"] = {"target": "user_methods.Weighted"}
        has_single_steps = self.config["buffer"].get("n_step") == 1
        if family == "q_learning" and has_slices and has_single_steps:
            options["td_lambda"] = 0.5 * self.maybe("td_lambda", 0.6)
        if options.get("learner"):
            base = options["learner"].removeprefix("user_learners.Decaying")
            base = (
                base
                if options.get("type", "ppo") in ("ppo", "q_learning")
                else LEARNERS[options["type"]]
            )
            options["learner"] = f"user_learners.Decaying{base}"
            if is_alone and self.maybe("intrinsic_reward", 0.5):
                options |= {"learner": f"user_methods.Curious{base}", "args": {"bonus": 0.1}}

    def measures(self):
        config, env = self.config, self.config["env"]
        if self.maybe("wrappers", 0.2):
            env["wrappers"] = [{"target": "user_code.Forwarding"}] * self.rng.randint(1, 2)
        # An episode that is cut within its first round of turns has no info.
        is_cut = "turn_based" in env and any(
            t["type"] == "step_limit" for t in config["transforms"]
        )
        if not is_cut and self.maybe("metrics", 0.25):
            env["metrics"] = {"t": self.rng.choice(["last", "sum", "mean", "max"])}
        env["agent_returns"] = self.maybe("agent_returns", 0.2)
        config["eval"] = {"sample": self.maybe("eval.sample", 0.2) or "auto"}
        if self.maybe("best", 0.2):
            config["checkpoint"], config["eval"]["goal"] = (
                {"best": True},
                self.rng.choice(["max", "min"]),
            )
        config["logger"]["tensorboard"] = self.maybe("tensorboard", 0.05)

    def scoring(self):
        config, env, rng = self.config, self.config["env"], self.rng
        if "metrics" in env:
            env["metric_defaults"] = {"missing": rng.choice([0, "skip"])}
            long = {"reduce": env["metrics"]["t"], "of": rng.choice(["auto", "team", "agent"])}
            env["metrics"]["t"] = rng.choice([env["metrics"]["t"], long])
        if "metrics" in env and self.maybe("outcome", 0.5):
            env["outcome"] = "t"
        elif self.maybe("sides", 0.2):
            env["sides"] = {group: group for group in config["agents"]}
        env["individual_rewards"] = self.maybe("individual rewards", 0.1)
        if self.maybe("eval.seed", 0.2):
            config["eval"] |= {"seed": rng.randrange(9), "sample": rng.choice(["auto", False])}
        if self.maybe("code and variables", 0.1):
            config |= {"code": rng.choice(["copy", "current"]), "free_variables": ["TOKEN"]}

    def as_in_papers(self, algorithms):
        model, buffer = self.config["model"], self.config["buffer"]
        if model["type"] != "module" and self.maybe("layer norm", 0.3):
            model |= {"layer_norm": self.rng.choice(["hidden", "both"]), "hidden": [3]}
        if "type" not in algorithms[0]:
            return
        for options in algorithms:
            options["normalize_rewards"] = self.maybe("normalize_rewards", 0.3)
            if "critic" in options:
                options["critic_lr"] = 3e-3 if self.maybe("critic_lr", 0.3) else None
        if "slice_len" in buffer and self.maybe("whole episodes", 0.5):
            buffer["sampler"] = "episode"

    def pad(self):
        env = self.config["env"]
        if env["library"] == "arrays" or not self.maybe("padding", 0.3):
            return
        for group, count in self.config["agents"].items():
            declared, live = self.config["specs"][group], env["args"]["groups"][group]
            for part in ("observation", "action"):
                self.pad_leaves(declared[part], live[part], count, is_action=part == "action")

    def pad_leaves(self, declared, live, count, *, is_action):
        kind, shape = declared.get("kind"), declared.get("shape")
        if kind is None:
            for name in declared:
                self.pad_leaves(declared[name], live[name], count, is_action=False)
        elif kind == ("continuous" if shape else "categorical") and not (is_action and shape[1:]):
            (whole,) = shape[-1].values() if shape else [declared["n"]]
            sizes = [whole, *(self.rng.randint(1, whole) for _ in range(count - 1))]
            declared["agent_sizes"] = live["agent_sizes"] = self.rng.sample(sizes, count)
