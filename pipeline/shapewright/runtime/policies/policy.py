"""The collector's policy: every group's learner, acting on what it reads."""

from collections.abc import Mapping

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from shapewright.plan import Plan
from shapewright.runtime.envs.transforms import Preprocessor
from shapewright.runtime.learning.learner import Learner
from shapewright.runtime.policies.distributions import action_head
from shapewright.runtime.tensors import leaves
from shapewright.runtime.trace import Trace
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import is_carried, nested


class Policy(TensorDictModuleBase):
    """It gives its tensors where the env's are, wherever the networks are."""

    def __init__(
        self, plan: Plan, learners: Mapping[str, Learner], read: Preprocessor, trace: Trace
    ) -> None:
        super().__init__()
        self.in_keys = [nested(key) for key in plan.specs("buffer") if is_carried(key)]
        self.out_keys = [nested(key) for key in plan.specs("policy") if not is_carried(key)]
        self._learners = learners
        self._read = read
        self._trace = trace
        self._is_traced = False

    def forward(self, tensordict: TensorDictBase, *, explore: bool = True) -> TensorDictBase:
        seen = self._read(tensordict)
        for group, learner in self._learners.items():
            for name, tensor in learner.act(seen, explore=explore).items():
                tensordict.set((group, name), tensor.to(tensordict.device or "cpu"))
        if not self._is_traced:
            self._is_traced = True
            self._trace.observe("policy", leaves(tensordict) | leaves(seen))
        return tensordict


class RandomPolicy:
    """Draws uniformly among the legal actions."""

    def __init__(self, plan: Plan) -> None:
        step = plan.specs("env")
        self._heads = {g: action_head(step[f"{g}.action"].over()) for g in agent_axes(step)}

    def __call__(self, tensordict: TensorDictBase) -> TensorDictBase:
        for group, head in self._heads.items():
            own = tensordict.get(group)
            own.set("action", head.action(head.random(own.shape, own.get("action_mask", None))))
        return tensordict
