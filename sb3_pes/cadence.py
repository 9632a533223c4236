"""SB3's one `on_step` per VecEnv step, replayed after each batch.

Callbacks see the batch's episodes laid end to end. One that is known to be idle between its events is
moved straight to the next; any other gets every call.
"""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback, ProgressBarCallback

from sb3_pes.persistence import PersistentAlgorithm
from sb3_pes.rollout.batch import Batch

_NEVER = sys.maxsize


def _every(attribute: str) -> Callable[[Any, int, int], int]:
    def calls_until_due(callback: Any, _steps: int, _n_envs: int) -> int:
        period = getattr(callback, attribute)
        return math.ceil(period - callback.n_calls % period) if period > 0 else _NEVER

    return calls_until_due


def _after_n_steps(callback: Any, steps: int, n_envs: int) -> int:
    return max(1, math.ceil((callback.last_time_trigger + callback.n_steps - steps) / n_envs))


def _idle(_callback: Any, _steps: int, _n_envs: int) -> int:
    return _NEVER


# Keyed by the class that defines `_on_step`, so a subclass that overrides it gets every call.
_SB3, _ZOO = "stable_baselines3.common.callbacks", "rl_zoo3.callbacks"
_PERIODIC = {
    f"{_SB3}.EvalCallback": _every("eval_freq"),
    f"{_SB3}.CheckpointCallback": _every("save_freq"),
    f"{_SB3}.EveryNTimesteps": _after_n_steps,
    f"{_SB3}.ProgressBarCallback": _idle,
    f"{_ZOO}.TrialEvalCallback": _every("eval_freq"),
    f"{_ZOO}.SaveVecNormalizeCallback": _every("save_freq"),
}
_ON_EPISODE_END = {f"{_SB3}.StopTrainingOnMaxEpisodes", f"{_ZOO}.RawStatisticsCallback"}


def leaves(callback: BaseCallback, open_subclasses: bool = False) -> Iterator[BaseCallback]:
    """The callbacks that do something, with plain lists opened."""
    if isinstance(callback, CallbackList) and (open_subclasses or type(callback) is CallbackList):
        for child in callback.callbacks:
            yield from leaves(child, open_subclasses)
    elif type(callback) is not ConvertCallback or callback.callback is not None:
        yield callback


def _step_owner(callback: BaseCallback) -> str:
    owner = next(cls for cls in type(callback).__mro__ if {"_on_step", "on_step"} & vars(cls).keys())
    return f"{owner.__module__}.{owner.__name__}"


class Cadence:
    """Replays steps to `callback` during one call of `learn`."""

    def __init__(self, model: PersistentAlgorithm, callback: BaseCallback) -> None:
        self._model, self._root, self._n_envs = model, callback, model.n_envs
        self._callbacks = list(leaves(callback))
        owners = {each: _step_owner(each) for each in self._callbacks}
        self._periodic = {each: _PERIODIC[owner] for each, owner in owners.items() if owner in _PERIODIC}
        others = [each for each in self._callbacks if each not in self._periodic and getattr(each, "needs_every_step", True)]
        self._every_step = [each for each in others if owners[each] not in _ON_EPISODE_END]
        self._reports_episodes = bool(others)
        self._origin, self._calls = model.num_timesteps, 0
        self._budget_calls = math.ceil((model._total_timesteps - self._origin) / self._n_envs)
        self._endings: deque[tuple[int, dict[str, Any]]] = deque()
        self._show([])

    def _steps(self) -> int:
        return self._origin + self._calls * self._n_envs

    def _show(self, infos: list[dict[str, Any]]) -> None:
        dones = np.arange(self._n_envs) < len(infos)
        self._root.update_locals({"dones": dones, "infos": infos + [{} for _ in range(self._n_envs - len(infos))]})

    def _queue_endings(self, batch: Batch) -> None:
        calls = -((self._origin - self._model.num_timesteps + batch.lengths.sum() - batch.lengths.cumsum()) // self._n_envs)
        extras = batch.final_infos or [{}] * len(calls)
        episodes = batch.episode_infos(self._model.start_time / 1e9)
        self._endings += [
            (call, {**extra, "episode": info}) for call, extra, info in zip(calls.tolist(), extras, episodes, strict=True)
        ]

    def _advance_to(self, target: int) -> bool:
        """Make call number `target` on every callback, and the calls before it on those that need them."""
        model, first = self._model, self._calls
        going = True
        while self._every_step and going and self._calls < target - 1:
            self._calls += 1
            model.num_timesteps = self._steps()
            for callback in self._every_step:
                going = bool(callback.on_step()) and going
        if not going:
            return False

        self._calls = target
        model.num_timesteps = self._steps()
        ended = []
        while self._endings and self._endings[0][0] <= target:
            ended.append(self._endings.popleft()[1])
        if ended:
            self._show(ended)
        for callback in self._callbacks:
            if callback not in self._every_step:
                callback.n_calls += target - first - 1
                if isinstance(callback, ProgressBarCallback):
                    callback.pbar.update((target - first - 1) * self._n_envs)
            going = bool(callback.on_step()) and going
        if ended:
            self._show([])
        return going

    def replay(self, batch: Batch) -> bool:
        """Call `on_step` for the batch's steps, and say whether training should go on."""
        if not self._callbacks:
            return True
        self._root.update_locals({"batch": batch})
        if self._reports_episodes:
            self._queue_endings(batch)
        real_steps = self._model.true_timesteps = self._model.num_timesteps
        last = (real_steps - self._origin) // self._n_envs
        try:
            while self._calls < last:
                if self._calls >= self._budget_calls and self._periodic:
                    # The last batch overshoots by a different amount in every run; evaluations should line up.
                    self._callbacks = [each for each in self._callbacks if each not in self._periodic]
                    self._periodic = {}
                stops = [self._calls + due(each, self._steps(), self._n_envs) for each, due in self._periodic.items()]
                stops += [self._budget_calls] if self._periodic else []
                stops += [self._endings[0][0]] if self._endings else []
                if not self._advance_to(min([last, *stops])):
                    return False
            return True
        finally:
            self._model.num_timesteps, self._model.true_timesteps = real_steps, None
