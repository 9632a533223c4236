"""SB3's one `on_step` per VecEnv step, replayed after each batch.

Callbacks see the batch's episodes laid end to end. One that is known to be idle between its events is
moved straight to the next; any other gets every call.
"""

import math
import sys
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    EveryNTimesteps,
    ProgressBarCallback,
)

from sb3_pes.algorithms.saving import SavedModel
from sb3_pes.rollout.batch import Batch, Info

_NEVER = sys.maxsize


def _every(attribute: str) -> Callable[[BaseCallback, int, int], int]:
    def calls_until_due(callback: BaseCallback, _steps: int, _n_envs: int) -> int:
        period = getattr(callback, attribute)
        return math.ceil(period - callback.n_calls % period) if period > 0 else _NEVER

    return calls_until_due


def _after_n_steps(callback: EveryNTimesteps, steps: int, n_envs: int) -> int:
    return max(1, math.ceil((callback.last_time_trigger + callback.n_steps - steps) / n_envs))


def _idle(_callback: BaseCallback, _steps: int, _n_envs: int) -> int:
    return _NEVER


# Keyed by the class that defines `_on_step`, so a subclass that overrides it gets every call.
_SB3, _ZOO = "stable_baselines3.common.callbacks", "rl_zoo3.callbacks"
_PERIODIC: dict[str, Callable[..., int]] = {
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


def _step(callbacks: list[BaseCallback]) -> bool:
    answers = [callback.on_step() for callback in callbacks]  # all are called, even after one says stop
    return all(answers)


class Cadence:
    """Replays steps to `callback` during one call of `learn`. Calls are numbered from 1, and each is `n_envs` steps."""

    def __init__(self, model: SavedModel, callback: BaseCallback) -> None:
        self._model, self._root, self._n_envs = model, callback, model.n_envs
        self._callbacks = list(leaves(callback))
        owners = {each: _step_owner(each) for each in self._callbacks}
        self._periodic = {each: _PERIODIC[owner] for each, owner in owners.items() if owner in _PERIODIC}
        others = [each for each in self._callbacks if each not in self._periodic and getattr(each, "needs_every_step", True)]
        self._every_step = [each for each in others if owners[each] not in _ON_EPISODE_END]
        self._reports_episodes = bool(others)
        self._origin, self._calls = model.num_timesteps, 0
        self._budget_calls = math.ceil((model._total_timesteps - self._origin) / self._n_envs)
        self._endings: deque[tuple[int, Info]] = deque()  # the call in which an episode ends, and its info
        self._show([])

    def replay(self, batches: list[Batch]) -> bool:
        """Call `on_step` for an iteration's steps, and say whether training should go on."""
        if not self._callbacks:
            return True
        self._root.update_locals({"batch": batches[-1]})
        real_steps = self._model.true_timesteps = self._model.num_timesteps
        steps = real_steps - sum(batch.observations.n for batch in batches)
        for batch in batches if self._reports_episodes else ():
            self._queue_endings(batch, steps)
            steps += batch.observations.n
        last_call, going = (real_steps - self._origin) // self._n_envs, True
        try:
            while going and self._calls < last_call:
                event = min(last_call, self._next_event())
                going = self._pass_quietly(event - 1) and self._call_all()
            return going
        finally:
            self._model.num_timesteps, self._model.true_timesteps = real_steps, None

    def _queue_endings(self, batch: Batch, steps_before: int) -> None:
        last_steps = steps_before + batch.lengths.cumsum()
        calls = np.ceil((last_steps - self._origin) / self._n_envs).astype(int).tolist()
        episodes = batch.episode_infos(self._model.start_time / 1e9)
        for call, info, episode in zip(calls, batch.final_infos, episodes, strict=True):
            self._endings.append((call, {**info, "episode": episode}))

    def _next_event(self) -> int:
        """The next call in which a periodic callback is due, the budget ends or an episode does."""
        if self._calls >= self._budget_calls:
            # The last batch overshoots by a different amount in every run; evaluations should line up.
            self._callbacks = [each for each in self._callbacks if each not in self._periodic]
            self._periodic = {}
        steps = self._origin + self._calls * self._n_envs
        due = [min(self._budget_calls, self._calls + wait(each, steps, self._n_envs)) for each, wait in self._periodic.items()]
        return min([*due, self._endings[0][0] if self._endings else _NEVER])

    def _count_call(self) -> None:
        self._calls += 1
        self._model.num_timesteps = self._origin + self._calls * self._n_envs

    def _pass_quietly(self, last_call: int) -> bool:
        """Make the calls up to `last_call` on the callbacks that need each, and only count them on the rest."""
        skipped = last_call - self._calls
        while self._every_step and self._calls < last_call:
            self._count_call()
            if not _step(self._every_step):
                return False
        self._calls = last_call
        for callback in self._callbacks:
            if callback not in self._every_step:
                callback.n_calls += skipped
                if isinstance(callback, ProgressBarCallback):
                    callback.pbar.update(skipped * self._n_envs)
        return True

    def _call_all(self) -> bool:
        self._count_call()
        ended = []
        while self._endings and self._endings[0][0] <= self._calls:
            ended.append(self._endings.popleft()[1])
        self._show(ended)
        going = _step(self._callbacks)
        self._show([])
        return going

    def _show(self, infos: list[Info]) -> None:
        dones = np.arange(self._n_envs) < len(infos)
        self._root.update_locals({"dones": dones, "infos": infos + [{} for _ in range(self._n_envs - len(infos))]})
