"""The one ladder of back ends, from the fastest down to the env itself."""

import functools
import warnings
from collections.abc import Collection, Mapping, Sequence

import gymnasium as gym
import torch as th

from sb3_pes.envs.wrappers import wrappers_of
from sb3_pes.errors import BackendError
from sb3_pes.jit import native
from sb3_pes.sim.audit import Audit
from sb3_pes.sim.blueprint import Blueprint, Models, has_mujoco_callback
from sb3_pes.sim.compiled import CompiledPhysics
from sb3_pes.sim.engine import EnginePhysics
from sb3_pes.sim.mirror import Mirror
from sb3_pes.sim.physics import Physics
from sb3_pes.sim.self_check import SelfCheckError, self_check
from sb3_pes.sim.simulation import Edited, Simulation
from sb3_pes.sim.task import TASKS
from sb3_pes.sim.task_simulation import TaskBlueprint, TaskSimulation
from sb3_pes.sim.traced import TracedSimulation, check_infos
from sb3_pes.trace.heap import Place
from sb3_pes.trace.passes import Refused
from sb3_pes.trace.values import Obstacle

BACKENDS = ("auto", "compiled", "mujoco", "env")

# A model edited more often than this, or an env edited this often in a row, would spend its time in the compiler.
_MAX_MODEL_EDITS = 3
_MAX_EDITS_IN_A_ROW = 12


class Backend:
    """The best back end allowed for `n` copies of `envs`, chosen again when they are edited.

    :param holder: the VecEnv that the envs are in
    :param mirror: the source of the envs, if they are in other processes
    :param in_full: whether all of the envs' state and `info` is needed, and not only what training uses
    """

    def __init__(
        self,
        envs: Sequence[gym.Env],
        n: int,
        requested: str,
        compile_contacts: bool | None,
        holder: object = None,
        in_full: bool = False,
        mirror: Mirror | None = None,
    ) -> None:
        self.envs, self._n, self._requested, self._compile_contacts = envs, n, requested, compile_contacts
        self._holder, self._in_full, self._mirror = holder, in_full, mirror
        if mirror is not None:
            self.envs = mirror.envs
        self._inputs: dict[Place, None] = {}
        self._edited_fields: set[str] = set()
        self._model_edits, self._edits_in_a_row = 0, 0.0
        self._failed: dict[str, str] = {}  # back ends that have gone wrong, and how
        self.choose()

    @property
    def name(self) -> str:
        return "env" if self.simulation is None else self.simulation.name

    @property
    def reason(self) -> str:
        if not self.obstacles:
            return "it reproduces the env" if self._requested == "auto" else "it was asked for"
        return f"{'not compiled' if self.simulation else 'no fast one fits'}, because {'; '.join(map(str, self.obstacles))}"

    def _layout(self) -> list[object]:
        return [(wrappers_of(env), env.unwrapped) for env in self.envs]

    def _trace(self) -> Blueprint | TaskBlueprint:
        if self._mirror is not None:
            self._mirror.refresh()
        if not self.envs:
            raise BackendError(f"it can't see through {type(self._holder).__name__}")
        if getattr(self._holder, "render_mode", None) == "human":
            raise BackendError("the env renders every step")
        if self._edits_in_a_row > _MAX_EDITS_IN_A_ROW:
            raise BackendError("the env is edited too often to compile")
        native.check_executable_memory()
        fields = self._edited_fields if self._model_edits > _MAX_MODEL_EDITS and self._requested != "compiled" else set()
        try:
            try:
                blueprint = Blueprint(self.envs, self._inputs, fields, self._in_full)
            except Refused:
                if not self._inputs:
                    raise
                # An edited number may be one that must stay constant, such as a length.
                blueprint, self._inputs = Blueprint(self.envs, (), fields, self._in_full), {}
        except Refused:
            if type(self.envs[0].unwrapped) not in TASKS:
                raise
            return TaskBlueprint(self.envs, sorted(fields))
        except Exception as error:  # copying or resetting a user's env can fail in any way
            raise BackendError(f"a copy of the env fails with {type(error).__name__}: {error}") from error
        check_infos(blueprint, self._in_full)
        return blueprint

    def _physics(self, name: str, models: Models, fields: Mapping[str, Collection[int] | None], n: int) -> Physics:
        if has_mujoco_callback():
            raise BackendError("a MuJoCo callback is set")
        if name == "compiled":
            return CompiledPhysics(models.model, models.varying, n, fields, self._compile_contacts is not False)
        return EnginePhysics(models.model, models.varying, n, fields, th.get_num_threads())

    def _simulate(self, name: str, blueprint: Blueprint | TaskBlueprint) -> Simulation:
        if name in self._failed:
            raise BackendError(self._failed[name])
        if isinstance(blueprint, TaskBlueprint):
            physics = functools.partial(self._physics, name, blueprint.models, dict.fromkeys(blueprint.reads.fields))
            try:
                self_check(lambda n: TaskSimulation(blueprint, n, physics(n)), blueprint)
            except SelfCheckError as error:
                if self._requested == "auto" and name == "mujoco":
                    warnings.warn(f"{blueprint.task_class.__name__} is not used, because {error}.", stacklevel=2)
                raise
            return TaskSimulation(blueprint, self._n, physics(self._n))
        if blueprint.models is None:
            if name == "mujoco":
                raise BackendError(self._failed.get("compiled", "it has no MuJoCo model"))
            return TracedSimulation(blueprint, self._n, None)
        used = blueprint.program.arrays_used("load") | blueprint.program.arrays_used("store")
        fields = {each[5:]: blueprint.program.columns_read(each) for each in sorted(used) if each.startswith("data.")}
        return TracedSimulation(blueprint, self._n, self._physics(name, blueprint.models, fields, self._n))

    def choose(self) -> None:
        self.simulation: Simulation | None = None
        self.obstacles: list[Obstacle] = []  # what keeps the envs off the faster back ends
        self.audit: Audit | None = None
        self._chosen_for: list[object] | None = None  # so that a choice which raises is made again
        try:
            blueprint = None if self._requested == "env" else self._trace()
        except Refused as refusal:
            blueprint, self.obstacles = None, refusal.obstacles
        except BackendError as error:
            blueprint, self.obstacles = None, [Obstacle(str(error))]
        for name in BACKENDS[1:3] if self._requested == "auto" else [self._requested]:
            if blueprint is None or self.simulation is not None:
                break
            try:
                self.simulation = self._simulate(name, blueprint)
            except BackendError as error:
                self.obstacles = list(dict.fromkeys([*self.obstacles, Obstacle(str(error))]))
        if self._requested not in ("auto", self.name):
            raise BackendError(f"backend={self._requested!r} can't serve this env: {'; '.join(map(str, self.obstacles))}")
        self.audit = Audit(self.simulation) if isinstance(self.simulation, TracedSimulation) else None
        self._chosen_for = self._layout()

    def follow(self, edit: Edited) -> None:
        """Choose again. Numbers that have been edited become inputs, so that their next edit costs nothing."""
        self._inputs |= dict.fromkeys(filter(None, edit.places))
        self._edited_fields |= set(edit.model_fields)
        self._model_edits += bool(edit.model_fields)
        self._edits_in_a_row += 1
        if edit.needs_engine:
            self._failed["compiled"] = "forces are applied to its MjData"
        self.choose()

    def _follow_workers(self, mirror: Mirror, simulation: Simulation) -> None:
        n_programs = mirror.n_programs
        if mirror.refresh():
            self._chosen_for = self._layout()
            simulation.check_current(self.envs)
            if mirror.n_programs != n_programs:
                raise Edited

    def refresh(self) -> bool:
        """Choose again if the envs have been edited, and say whether they were."""
        try:
            if self._mirror is not None and self.simulation is not None:
                self._follow_workers(self._mirror, self.simulation)
            if self._chosen_for is None or self._layout() != self._chosen_for:
                raise Edited
            if self.simulation is not None and (self.simulation.resets_itself or self.audit is None):
                self.simulation.check_current(self.envs)
        except (Edited, Refused) as edit:
            self.follow(edit if isinstance(edit, Edited) else Edited())
            return True
        return False

    def note_success(self) -> None:
        self._edits_in_a_row = max(0.0, self._edits_in_a_row - 0.5)

    def is_wasteful(self, n_steps: int) -> bool:
        """Take note of more steps, and say whether `choose` would now find a faster back end further down."""
        physics = self.simulation.physics if self.simulation else None
        if physics is None or not (reason := physics.waste(n_steps)) or self._requested != "auto":
            return False
        self._failed[self.name] = reason
        return True

    def give_up(self, error: BackendError) -> None:
        """Go on with a slower back end."""
        if self._requested != "auto":
            raise BackendError(f"backend={self._requested!r} can't serve this env: {error}") from error
        failed, self._failed[self.name] = self.name, str(error)
        self.choose()
        warnings.warn(f"Leaving the {failed} back end for {self.name}, because {error}. No result was used.", stacklevel=2)
