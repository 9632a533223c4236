"""The one ladder of back ends, from the fastest down to the env itself."""

import warnings
from collections.abc import Sequence

import gymnasium as gym

from sb3_pes.envs.wrappers import horizon_of, is_transparent, monitors_of, wrappers_of
from sb3_pes.errors import BackendError
from sb3_pes.sim.self_check import SelfCheckError, self_check
from sb3_pes.sim.simulation import Blueprint, Simulation

BACKENDS = ("auto", "compiled", "mujoco", "env")

# A model edited more often than this would spend its time in the compiler.
_MAX_COMPILATIONS = 4


def _check_wrappers(envs: Sequence[gym.Env]) -> None:
    for wrapper in (wrapper for env in envs for wrapper in wrappers_of(env)):
        if not is_transparent(wrapper) or {"step", "reset"} & vars(wrapper).keys():
            raise BackendError(f"the wrapper {type(wrapper).__name__} may change the task")
    if any(monitor.info_keywords or monitor.reset_keywords for env in envs for monitor in monitors_of(env)):
        raise BackendError("the Monitor records info keywords")
    if len({horizon_of(env) for env in envs}) > 1:
        raise BackendError("the envs' horizons differ")


class Backend:
    """The best back end allowed for `n` copies of `envs`, chosen again when they are edited.

    :param holder: the VecEnv that the envs are in
    """

    def __init__(self, envs: Sequence[gym.Env], n: int, requested: str, compile_contacts: bool, holder: object = None) -> None:
        self._envs, self._n, self._requested, self._compile_contacts = envs, n, requested, compile_contacts
        self._holder, self._builds = holder, 0
        self._choose()

    @property
    def name(self) -> str:
        return "env" if self.simulation is None else self.simulation.physics.name

    def _layout(self) -> list[object]:
        return [(wrappers_of(env), env.unwrapped, horizon_of(env)) for env in self._envs]

    def _simulate(self, name: str) -> Simulation:
        if not self._envs:
            raise BackendError(f"it can't see through {type(self._holder).__name__}")
        if getattr(self._holder, "render_mode", None) == "human":
            raise BackendError("the env renders every step")
        if name == "compiled" and self._requested == "auto" and self._builds > _MAX_COMPILATIONS:
            raise BackendError("the env is edited too often to compile")
        _check_wrappers(self._envs)
        blueprint = Blueprint([env.unwrapped for env in self._envs])
        try:
            self_check(blueprint, name, self._compile_contacts)
        except SelfCheckError as error:
            if self._requested == "auto" and name == "mujoco":
                warnings.warn(f"{blueprint.task_class.__name__} is not used, because {error}.", stacklevel=2)
            raise
        return Simulation(blueprint, self._n, name, self._compile_contacts)

    def _choose(self) -> None:
        self.simulation: Simulation | None = None
        self._chosen_for: list[object] | None = None  # so that a choice which raises is made again
        self._builds += 1
        self.reason = "it reproduces the env" if self._requested == "auto" else "it was asked for"
        for name in BACKENDS[1:] if self._requested == "auto" else [self._requested]:
            try:
                self.simulation = None if name == "env" else self._simulate(name)
                break
            except BackendError as error:
                if self._requested != "auto":
                    raise BackendError(f"backend={name!r} can't serve this env: {error}") from error
                self.reason = f"{'not compiled' if name == 'compiled' else 'no fast one fits'}, because {error}"
        self._chosen_for = self._layout()

    def refresh(self) -> bool:
        """Choose again if the envs have been edited, and say whether they were."""
        if self._layout() == self._chosen_for and (self.simulation is None or self.simulation.blueprint.is_current()):
            return False
        self._choose()
        return True
