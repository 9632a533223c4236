"""Policy gradients that end in a deterministic controller, for Stable-Baselines3."""

from sb3_pes.algorithms.classes import GPOMDP, PES, PGPE, SLPG
from sb3_pes.deploy.callback import DeploymentCallback
from sb3_pes.deploy.evaluation import evaluate_deployment
from sb3_pes.deploy.explanation import explain_backend
from sb3_pes.deploy.exporting import export
from sb3_pes.deploy.report import DeploymentReport
from sb3_pes.errors import BackendError, DivergenceError, LimitError
from sb3_pes.policy.base import DeterministicPolicy
from sb3_pes.policy.policies import LinearPolicy, MlpPolicy, RecurrentPolicy
from sb3_pes.sigma.callback import SigmaScheduleCallback
from sb3_pes.sim.task import BatchedTask, register_task
from sb3_pes.sim.vec_env import make_batched_env

__version__ = "0.2.0"

__all__ = [
    "GPOMDP",
    "PES",
    "PGPE",
    "SLPG",
    "BackendError",
    "BatchedTask",
    "DeploymentCallback",
    "DeploymentReport",
    "DeterministicPolicy",
    "DivergenceError",
    "LimitError",
    "LinearPolicy",
    "MlpPolicy",
    "RecurrentPolicy",
    "SigmaScheduleCallback",
    "evaluate_deployment",
    "explain_backend",
    "export",
    "make_batched_env",
    "register_task",
]
