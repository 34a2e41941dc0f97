"""The public interface for plugins' torch code: learners, policies, networks and transforms."""

from shapewright.acting.distributions import ActionHead, MaskedIndependent, without_padding
from shapewright.acting.policy import Policy, RandomPolicy
from shapewright.acting.transforms import LastAction, MapKeys, StackFrames, StepTransform
from shapewright.backend.devices import to_device
from shapewright.backend.graphs.calls import in_python, is_tracing
from shapewright.backend.randomness import isolated as isolated_randomness
from shapewright.backend.tensors import Values, as_numpy, dotted, torch_dtype
from shapewright.backend.torchrl_specs import from_torchrl
from shapewright.learning.buffer import ShapeSafeBuffer
from shapewright.learning.context import LearnerContext, Progress
from shapewright.learning.gradient_learner import GradientLearner
from shapewright.learning.late_rewards import LateRewards
from shapewright.learning.learner import Learner
from shapewright.learning.means import LossWeights, has_next_value, masked_mean
from shapewright.learning.modules import GroupModule, Teammates, build_network, require_outputs
from shapewright.learning.networks import GroupNetwork
from shapewright.learning.optimiser import Optimiser
from shapewright.learning.policies import NetworkPolicy, StochasticPolicy
from shapewright.learning.sampler import BatchSampler
from shapewright.learning.statistics import RunningMoments, standardise
from shapewright.learning.trajectories import Trajectories
from shapewright.targets import bind_target, import_target

__all__ = [
    "ActionHead",
    "BatchSampler",
    "GradientLearner",
    "GroupModule",
    "GroupNetwork",
    "LastAction",
    "LateRewards",
    "Learner",
    "LearnerContext",
    "LossWeights",
    "MapKeys",
    "MaskedIndependent",
    "NetworkPolicy",
    "Optimiser",
    "Policy",
    "Progress",
    "RandomPolicy",
    "RunningMoments",
    "ShapeSafeBuffer",
    "StackFrames",
    "StepTransform",
    "StochasticPolicy",
    "Teammates",
    "Trajectories",
    "Values",
    "as_numpy",
    "bind_target",
    "build_network",
    "dotted",
    "from_torchrl",
    "has_next_value",
    "import_target",
    "in_python",
    "is_tracing",
    "isolated_randomness",
    "masked_mean",
    "require_outputs",
    "standardise",
    "to_device",
    "torch_dtype",
    "without_padding",
]
