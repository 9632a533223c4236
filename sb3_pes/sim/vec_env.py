"""A batched simulation as an SB3 `VecEnv`."""

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_pes import checks
from sb3_pes.envs.pickling import pickled
from sb3_pes.envs.spaces import flatten, is_supported, row_of, unflatten
from sb3_pes.envs.stack import StandInVecEnv
from sb3_pes.errors import BackendError
from sb3_pes.sim.audit import Audit
from sb3_pes.sim.choice import BACKENDS, Backend
from sb3_pes.sim.simulation import Edited, Info, Simulation, Snapshot
from sb3_pes.sim.traced import TracedSimulation
from sb3_pes.trace.extras import LazyList
from sb3_pes.trace.heap import is_atom

# A call of `step` costs about this many nanoseconds besides its simulations.
_CALL_COST = 4e4


def _is_plain(value: object) -> bool:
    """Whether a simulation can't be changed through this value."""
    return all(map(_is_plain, value)) if isinstance(value, tuple) else is_atom(value) or isinstance(value, EnvSpec)


class BatchedVecEnv(StandInVecEnv):
    """`n_envs` simulations, each in a row of a back end.

    One real env serves them all, until one has to differ; then each gets its own. A simulation whose env has handed
    out something mutable, which may be changed at any time, is stepped by that env from then on.
    """

    def __init__(
        self, make: Callable[[], gym.Env], live: Backend, n_envs: int, backend: str, compile_contacts: bool | None
    ) -> None:
        self._make, self._live, self.backend, self.compile_contacts = make, live, backend, compile_contacts
        self.envs: list[gym.Env] = live.envs  # type: ignore[assignment]
        self._pending_infos = np.full(n_envs, None)  # for each row, a function that gives all rows' reset infos
        self._real, self._started = set[int](), False
        self._features = np.zeros((n_envs, gym.spaces.flatdim(self.envs[0].observation_space)))
        super().__init__(n_envs, self.envs[0].observation_space, self.envs[0].action_space)
        self.metadata, self.spec = self.envs[0].metadata, self.envs[0].spec
        self._update_rows()
        traced = live.simulation if isinstance(live.simulation, TracedSimulation) else None
        if not (
            traced and traced.resets_itself and traced.program.streams.is_only_gymnasiums and not traced.program.surviving
        ):
            self._separate()

    def __getstate__(self) -> bytes:
        """Each simulation goes into a real env, and its copy is compiled anew."""
        self._separate()
        for row in self._rows.tolist():
            self._env(row)
        _ = self.reset_infos
        return pickled(vars(self) | {"_live": None})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
        self._live = Backend(self.envs, self.num_envs, self.backend, self.compile_contacts, in_full=True)
        self._rebuild(lambda: None, current=range(self.num_envs))

    @property
    def active_backend(self) -> str:
        return self._live.name

    @property
    def reset_infos(self) -> list[Info]:
        for row, make in enumerate(self._pending_infos):
            if make is not None:
                self._reset_infos[row], self._pending_infos[row] = make()[row], None
        return self._reset_infos

    @reset_infos.setter
    def reset_infos(self, infos: list[Info]) -> None:
        self._reset_infos = infos

    @property
    def _simulation(self) -> Simulation:
        """There is one as long as any row isn't stepped by a real env."""
        assert self._live.simulation is not None
        return self._live.simulation

    def _update_rows(self) -> None:
        if self._live.simulation is None:
            self._real = set(range(self.num_envs))
        self._rows = np.array([row for row in range(self.num_envs) if row not in self._real], np.int32)

    def _env(self, row: int, arrays: Snapshot | None = None) -> gym.Env:
        """A real env in the simulation's state."""
        env = self.envs[row % len(self.envs)]
        if self._started and row not in self._real:
            self._simulation.store(row, env, arrays)
        return env

    def _separate(self) -> None:
        for _ in range(self.num_envs - len(self.envs)):
            env = self._make()
            self.envs.append(env)
            if self._started:
                env.reset()

    def _rebuild(self, change: Callable[[], object], arrays: Snapshot | None = None, current: Sequence[int] = ()) -> None:
        """Carry the simulations over a `change` of back end. The envs of the `current` rows have their state already."""
        self._separate()
        for row in set(range(self.num_envs)) - set(current):
            self._env(row, arrays)
        while True:
            try:
                change()
            finally:
                self._update_rows()
            try:
                for row in self._rows.tolist() if self._started else ():
                    self._simulation.load(row, self.envs[row])
                return
            except Edited as edit:
                change = functools.partial(self._live.follow, edit)

    def _adopt(self, rows: Sequence[int]) -> None:
        """Take the state of these rows' envs, which real code has just run on."""
        try:
            for row in rows:
                if row not in self._real and self._started:
                    self._simulation.load(row, self.envs[row % len(self.envs)])
        except Edited as edit:
            self._rebuild(functools.partial(self._live.follow, edit), current=rows)

    def _follow_edits(self) -> None:
        try:
            if len(self._rows):
                self._simulation.check_current([self.envs[self._rows[0] % len(self.envs)]])
        except Edited as edit:
            self._rebuild(functools.partial(self._live.follow, edit))

    def _reset_for_real(self, row: int, env: gym.Env, **arguments: Any) -> None:
        observation, self._reset_infos[row] = env.reset(**arguments)
        self._pending_infos[row] = None
        self._features[row] = flatten(self.observation_space, observation)

    def reset(self) -> VecEnvObs:
        if any(self._options):
            self._separate()
        if self._started:
            self._follow_edits()
        was_started = self._started
        for row, (seed, options) in enumerate(zip(self._seeds, self._options, strict=True)):
            self._started = was_started
            env = self._env(row)
            if seed is None and not was_started and len(self.envs) < self.num_envs:
                env.np_random = np.random.default_rng()
            self._reset_for_real(row, env, seed=seed, **({"options": options} if options else {}))
            self._started = True
            if len(self.envs) < self.num_envs:
                self._adopt_first(row, env)
        if len(self.envs) == self.num_envs:
            self._adopt(range(self.num_envs))
        self._reset_seeds()
        self._reset_options()
        return unflatten(self.observation_space, self._features)

    def _adopt_first(self, row: int, env: gym.Env) -> None:
        try:
            self._simulation.load(row, env)
        except Edited:
            self._started = False
            self._separate()
            self.reset()

    def step_async(self, actions: np.ndarray) -> None:
        expected = (self.num_envs, *(self.action_space.shape or ()))
        if np.shape(actions) != expected:
            raise ValueError(f"actions must have shape {expected}, got {np.shape(actions)}")
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        self._actions = np.asarray(actions)

    def _step_rows(self) -> None:
        """If the audit finds a difference, the step is taken again on a slower back end."""
        while len(self._rows):
            simulation, audit = self._simulation, self._live.audit
            is_due = audit is not None and audit.budget >= 0
            before = simulation.snapshot() if is_due or simulation.may_fault else None
            simulation.arrays["input"][:] = self._actions.reshape(self.num_envs, -1)
            try:
                simulation.step(self._rows)
                if audit is not None and before is not None:
                    self._audit(audit, before, is_due)
            except BackendError as error:
                self._rebuild(functools.partial(self._live.give_up, error), before)
                continue
            if audit is not None:
                audit.earn(len(self._rows), _CALL_COST)
            simulation.check_stable()
            return

    def _audit(self, audit: Audit, before: Snapshot, is_due: bool) -> None:
        arrays, rows = self._simulation.arrays, self._rows
        chosen = rows[arrays["fault"][rows] != 0][:1].tolist()
        if is_due:
            rewards = arrays["reward"][rows]
            chosen += rows[[arrays["terminated"][rows].argmax(), rewards.argmin(), rewards.argmax()]].tolist()
        for row in dict.fromkeys(chosen):
            audit.check_step(row, row % len(self.envs), before)

    def _restart(self, rows: np.ndarray) -> None:
        simulation = self._simulation
        if simulation.resets_itself:
            simulation.restart(rows)
            self._pending_infos[rows] = functools.cache(simulation.reset_infos())
            self._features[rows] = simulation.arrays["obs"][rows]
            return
        for row in rows.tolist():
            self._reset_for_real(row, self._env(row))
        self._adopt(rows.tolist())

    def step_wait(self) -> VecEnvStepReturn:
        self._follow_edits()
        if self._live.is_wasteful(len(self._rows)):
            self._rebuild(self._live.choose)
        self._step_rows()
        rewards = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        make_infos: Callable[[], list[Info]] = self._empty_infos
        if len(self._rows):
            arrays, make_infos = self._simulation.arrays, self._simulation.infos()
            rewards, terminated, truncated = arrays["reward"].copy(), arrays["terminated"] != 0, arrays["truncated"] != 0
            self._features = arrays["obs"].copy()
        real_infos = {}
        for row in self._real:
            observation, rewards[row], terminated[row], truncated[row], real_infos[row] = self.envs[row].step(
                self._actions[row]
            )
            self._features[row] = flatten(self.observation_space, observation)

        dones, last = terminated | truncated, self._features
        if dones.any():
            self._features = last.copy()
            for row in self._real & set(np.flatnonzero(dones).tolist()):
                self._reset_for_real(row, self.envs[row])
            if len(ended := self._rows[dones[self._rows]]):
                self._restart(ended)
        infos = LazyList(functools.partial(self._infos, make_infos, real_infos, last, dones.copy(), truncated & ~terminated))
        if self.render_mode == "human":
            self.render()
        return unflatten(self.observation_space, self._features), rewards, dones, infos  # type: ignore[return-value]

    def _empty_infos(self) -> list[Info]:
        return [{} for _ in range(self.num_envs)]

    def _infos(
        self, make: Callable[[], list[Info]], real: dict[int, Info], last: np.ndarray, dones: np.ndarray, timed_out: np.ndarray
    ) -> list[Info]:
        infos = [real.get(row, info) for row, info in enumerate(make())] if real else make()
        for info, is_timed_out in zip(infos, timed_out.tolist(), strict=True):
            info["TimeLimit.truncated"] = is_timed_out
        if not dones.any():
            return infos
        observations = unflatten(self.observation_space, last[dones])
        for index, row in enumerate(np.flatnonzero(dones).tolist()):
            infos[row]["terminal_observation"] = row_of(self.observation_space, observations, index)
        return infos

    def render(self, mode: str | None = None, index: int = 0) -> Any:
        """Draw simulation `index` in the env's `render_mode`."""
        if self.render_mode is None:
            return super().render(mode)
        env = self._env(index)
        if index not in self._real and self._simulation.physics is not None:
            self._simulation.physics.prepare_drawing(env.unwrapped)
        return env.render()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self.render(index=index) for index in range(self.num_envs)]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _expose(self, rows: Sequence[int], values: Sequence[object]) -> None:
        self._real |= {row for row, value in zip(rows, values, strict=True) if not _is_plain(value)}
        self._update_rows()

    def has_attr(self, attr_name: str) -> bool:
        return self.envs[0].has_wrapper_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        rows = [row % self.num_envs for row in self._get_indices(indices)]
        is_description = attr_name in ("observation_space", "action_space", "metadata")
        if not is_description and not _is_plain(self._env(rows[0]).get_wrapper_attr(attr_name)):
            self._separate()
        values = [self._env(row).get_wrapper_attr(attr_name) for row in rows]
        if not is_description and not all(map(_is_plain, values)):
            self._expose(rows, values)
        return values

    def _run(self, action: Callable[[gym.Env], Any], indices: VecEnvIndices) -> list[Any]:
        self._separate()
        rows = [row % self.num_envs for row in self._get_indices(indices)]
        results = [action(env) for env in [self._env(row) for row in rows]]
        self._expose(rows, results)
        self._adopt(rows)
        return results

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._run(lambda env: env.set_wrapper_attr(attr_name, value), indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        return self._run(lambda env: env.get_wrapper_attr(method_name)(*method_args, **method_kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [is_wrapped(self.envs[0], wrapper_class) for _ in self._get_indices(indices)]


def make_batched_env(
    env_id: str,
    n_envs: int,
    backend: str = "auto",
    seed: int | None = None,
    *,
    compile_contacts: bool | None = None,
    **env_kwargs: Any,
) -> VecEnv:
    """`n_envs` copies of a Gymnasium env on the fastest back end that reproduces it; `active_backend` says which.

    :param backend: "auto", "compiled", "mujoco" or "env". A named one that can't serve raises `BackendError`.
    :param seed: env i is seeded with `seed + i` at the next reset, as in any VecEnv
    :param compile_contacts: False keeps a model whose geoms can touch off the compiled back end
    :param env_kwargs: passed to `gymnasium.make`
    """
    n_envs, backend = checks.count("n_envs", n_envs), checks.one_of("backend", backend, BACKENDS)
    make = functools.partial(gym.make, env_id, **env_kwargs)
    first = make()
    is_plain = is_supported(first.observation_space, first.action_space)
    live = Backend([first], n_envs, backend if is_plain or backend != "auto" else "env", compile_contacts, in_full=True)
    venv: VecEnv
    if live.simulation is not None:
        venv = BatchedVecEnv(make, live, n_envs, backend, compile_contacts)
    else:
        venv = DummyVecEnv([lambda: first, *[make] * (n_envs - 1)])
        venv.active_backend = "env"  # type: ignore[attr-defined]
    if seed is not None:
        venv.seed(seed)
    return venv
