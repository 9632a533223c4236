"""A batched simulation as an SB3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_pes import checks
from sb3_pes.envs.stack import StandInVecEnv
from sb3_pes.envs.wrappers import horizon_of
from sb3_pes.errors import BackendError
from sb3_pes.sim.choice import BACKENDS, Backend
from sb3_pes.sim.simulation import Simulation


class BatchedVecEnv(StandInVecEnv):
    """`n_envs` simulations of `template`. They share its attributes and its model, and follow edits to either."""

    def __init__(self, template: gym.Env, n_envs: int, live: Backend, backend: str, compile_contacts: bool) -> None:
        self.template, self._live, self.backend, self.compile_contacts = template, live, backend, compile_contacts
        super().__init__(n_envs, template.observation_space, template.action_space)
        self.metadata, self.spec = template.metadata, template.spec
        self._horizon = horizon_of(template) or np.inf
        self._rngs = np.random.default_rng().spawn(n_envs)
        self._lengths = np.zeros(n_envs, dtype=int)
        self._started = False

    @property
    def active_backend(self) -> str:
        return self._live.name

    @property
    def _simulation(self) -> Simulation:
        if self._live.simulation is None:
            raise BackendError(f"The env was edited, and {self._live.reason}")
        return self._live.simulation

    def _restart(self, ids: np.ndarray) -> None:
        simulation = self._simulation
        starts = [simulation.task.reset(self._rngs[index], 1) for index in ids]
        simulation.reset(ids, np.concatenate([qpos for qpos, _ in starts]), np.concatenate([qvel for _, qvel in starts]))
        self._lengths[ids] = 0

    def _observations(self) -> np.ndarray:
        return self._simulation.arrays["obs"].astype(self.observation_space.dtype)

    def reset(self) -> np.ndarray:
        self._live.refresh()
        for index, seed in enumerate(self._seeds):
            if seed is not None:
                self._rngs[index] = np.random.default_rng(seed)
        self._reset_seeds()
        self._restart(self._simulation.ids)
        self._started = True
        return self._observations()

    def step_async(self, actions: np.ndarray) -> None:
        expected = self._simulation.arrays["ctrl"].shape
        if np.shape(actions) != expected:
            raise ValueError(f"actions must have shape {expected}, got {np.shape(actions)}")
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        earlier = self._simulation
        if self._live.refresh():
            self._simulation.reset(earlier.ids, earlier.arrays["qpos"], earlier.arrays["qvel"])
        simulation = self._simulation
        simulation.step(self._actions)
        simulation.check_stable()
        self._lengths += 1
        rewards, terminated = simulation.arrays["reward"].copy(), simulation.arrays["terminated"] != 0
        dones = terminated | (self._lengths >= self._horizon)
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": truncated} for truncated in (dones & ~terminated).tolist()]
        if dones.any():
            ended, last_observations = simulation.ids[dones], self._observations()
            for index in ended:
                infos[index]["terminal_observation"] = last_observations[index]
            self._restart(ended)
        if self.render_mode == "human":
            self.render()
        return self._observations(), rewards, dones, infos

    def render(self, mode: str | None = None, index: int = 0) -> Any:
        """Draw simulation `index` in the env's `render_mode`."""
        if self.render_mode is None:
            return super().render(mode)
        env: Any = self.template.unwrapped
        arrays = self._simulation.arrays
        env.set_state(arrays["qpos"][index], arrays["qvel"][index])
        return env.render()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self.render(index=index) for index in range(self.num_envs)]

    def close(self) -> None:
        self.template.close()

    def _each(self, value: Any, indices: VecEnvIndices) -> list[Any]:
        return [value for _ in self._get_indices(indices)]

    def _require_all(self, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError(f"The simulations share one env, so indices must name them all, got {indices!r}")

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._each(self.template.get_wrapper_attr(attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._require_all(indices)
        self.template.set_wrapper_attr(attr_name, value)
        self._horizon = horizon_of(self.template) or np.inf

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        self._require_all(indices)
        return self._each(self.template.get_wrapper_attr(method_name)(*method_args, **method_kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._each(is_wrapped(self.template, wrapper_class), indices)


def make_batched_env(
    env_id: str,
    n_envs: int,
    backend: str = "auto",
    seed: int | None = None,
    *,
    compile_contacts: bool = False,
    **env_kwargs: Any,
) -> VecEnv:
    """`n_envs` copies of a Gymnasium env on the fastest back end that reproduces it; `active_backend` says which.

    :param backend: "auto", "compiled", "mujoco" or "env". A named one that can't serve raises `BackendError`.
    :param seed: env i is seeded with `seed + i` at the next reset, as in any VecEnv
    :param compile_contacts: let the compiled back end take models whose spheres, capsules and planes can touch
    :param env_kwargs: passed to `gymnasium.make`
    """
    n_envs, backend = checks.count("n_envs", n_envs), checks.one_of("backend", backend, BACKENDS)
    template = gym.make(env_id, **env_kwargs)
    live = Backend([template], n_envs, backend, compile_contacts)
    venv: VecEnv
    if live.simulation is not None:
        venv = BatchedVecEnv(template, n_envs, live, backend, compile_contacts)
    else:
        venv = DummyVecEnv([lambda: template, *[lambda: gym.make(env_id, **env_kwargs)] * (n_envs - 1)])
        venv.active_backend = "env"  # type: ignore[attr-defined]
    if seed is not None:
        venv.seed(seed)
    return venv
