"""Picking the fastest back end that reproduces some envs, and keeping it in step with their edits."""

import warnings
from collections.abc import Sequence

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor

from sb3_pes.errors import BackendError
from sb3_pes.sim.self_check import SelfCheckError, self_check
from sb3_pes.sim.simulation import Blueprint, Simulation
from sb3_pes.wrappers import horizon_of, is_transparent, wrappers_of

BACKENDS = ("auto", "compiled", "mujoco", "env")

# A model edited more often than this would spend its time in the compiler.
_MAX_COMPILATIONS = 4


def _check_wrappers(envs: Sequence[gym.Env]) -> None:
    for wrapper in (wrapper for env in envs for wrapper in wrappers_of(env)):
        if not is_transparent(wrapper) or {"step", "reset"} & vars(wrapper).keys():
            raise BackendError(f"the wrapper {type(wrapper).__name__} may change the task")
        if isinstance(wrapper, Monitor) and (wrapper.info_keywords or wrapper.reset_keywords):
            raise BackendError("the Monitor records info keywords")
    if len({horizon_of(env) for env in envs}) > 1:
        raise BackendError("the envs' horizons differ")


class LiveSimulation:
    """`n` simulations of `envs` on the best back end allowed, rebuilt when the envs are edited."""

    def __init__(self, envs: Sequence[gym.Env], n: int, backend: str, compile_contacts: bool) -> None:
        self._envs, self._n, self._backend, self._compile_contacts = envs, n, backend, compile_contacts
        self._builds = 0
        self._build()

    def _build(self) -> None:
        _check_wrappers(self._envs)
        blueprint = Blueprint([env.unwrapped for env in self._envs])
        candidates = ["compiled", "mujoco"] if self._backend == "auto" else [self._backend]
        self.reason = "it reproduces the env" if self._backend == "auto" else "it was asked for"
        if self._backend == "auto" and self._builds >= _MAX_COMPILATIONS:
            candidates, self.reason = ["mujoco"], "the env is edited too often to compile"
        self._builds += 1
        for backend in candidates:
            try:
                self_check(blueprint, backend, self._compile_contacts)
            except BackendError as error:
                if backend == candidates[-1]:
                    if self._backend == "auto" and isinstance(error, SelfCheckError):
                        warnings.warn(f"{blueprint.task_class.__name__} is not used, because {error}.", stacklevel=2)
                    raise
                self.reason = f"not compiled, because {error}"
            else:
                self.simulation = Simulation(blueprint, self._n, backend, self._compile_contacts)
                return

    def refresh(self) -> bool:
        """Rebuild the simulation if the envs have been edited, and say whether they were."""
        if self.simulation.blueprint.is_current():
            return False
        self._build()
        return True
