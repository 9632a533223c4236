"""What a batched task is, and which envs have one."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv


class BatchedTask(ABC):
    """One env class's observation, reward, termination and reset, in NumPy over a batch axis.

    `data`, `before` and `after` have `MjData`'s arrays with a leading batch axis, as in `data.qpos[:, 0]`.
    The first three methods must not branch on them (use `np.where`), keep state or draw random numbers.

    :param env: the unwrapped env, for its settings and its model
    """

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def observe(self, data: Any) -> np.ndarray:
        """Observations, of shape (n, observation size)."""

    @abstractmethod
    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        """Rewards, of shape (n,), for the step from `before` to `after`."""

    def terminated(self, data: Any) -> np.ndarray | bool:
        """Whether each episode has ended, its time limit aside."""
        return False

    @abstractmethod
    def reset(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        """`qpos` and `qvel` at the start of `n` episodes."""


TASKS: dict[type, type[BatchedTask]] = {}


def register_task(env_class: type[MujocoEnv]) -> Callable[[type[BatchedTask]], type[BatchedTask]]:
    """Decorator that lets a `BatchedTask` stand in for `env_class`, though not for its subclasses."""

    def register(task_class: type[BatchedTask]) -> type[BatchedTask]:
        TASKS[env_class] = task_class
        return task_class

    return register


class Lookup:
    """Attribute access through a function."""

    def __init__(self, get: Callable[[str], Any]) -> None:
        self.__get = get

    def __getattr__(self, name: str) -> Any:
        return self.__get(name)


class TaskReads:
    """Which `MjData` fields and env attributes a task reads, found by running it once."""

    def __init__(self, task_class: type[BatchedTask], env: MujocoEnv) -> None:
        data = mujoco.MjData(env.model)
        mujoco.mj_forward(env.model, data)
        attributes, before, after = {"frame_skip"}, set[str](), set[str]()

        def recorder(names: set[str], get: Callable[[str], Any]) -> Lookup:
            def get_and_note(name: str) -> Any:
                names.add(name)
                return get(name)

            return Lookup(get_and_note)

        def field(name: str) -> np.ndarray:
            if callable(value := getattr(data, name)):
                raise ValueError(
                    f"{task_class.__name__} calls data.{name}(...), but a batch has only arrays: "
                    "index one with an id, as in data.site_xpos[:, self.env.model.site('tip').id]"
                )
            return np.array([value] * n)

        def expect(method: str, result: Any, *shapes: tuple[int, ...]) -> None:
            if np.shape(result) not in shapes:
                raise ValueError(
                    f"{task_class.__name__}.{method} must have shape {shapes[0]} for a batch of {n}, got {np.shape(result)}"
                )

        n, task = 2, task_class(recorder(attributes, lambda name: getattr(env, name)))
        expect("observe", task.observe(recorder(after, field)), (n, *env.observation_space.shape))  # type: ignore[misc]
        expect("terminated", task.terminated(recorder(after, field)), (n,), ())
        expect("reward", task.reward(recorder(before, field), recorder(after, field), np.zeros((n, env.model.nu))), (n,), ())
        qpos, qvel = task.reset(np.random.default_rng(0), n)
        expect("reset's qpos", qpos, (n, env.model.nq))
        expect("reset's qvel", qvel, (n, env.model.nv))
        self.before, self.fields = sorted(before), sorted(before | after)
        self.attributes = sorted(name for name in attributes - {"model"} if not callable(getattr(env, name)))

    def settings(self, env: MujocoEnv) -> list[Any]:
        """A comparable copy of the attributes that the task reads."""
        values = (getattr(env, name) for name in self.attributes)
        return [
            value.tobytes()
            if isinstance(value, np.ndarray)
            else value
            if isinstance(value, int | float)
            else pickle.dumps(value)
            for value in values
        ]
