"""What training logs, and when."""

import time

import numpy as np
from stable_baselines3.common.utils import safe_mean

from sb3_pes.algorithms.model import Model
from sb3_pes.gradient.noise import Estimate
from sb3_pes.rollout.batch import Batch

_LOGS_PER_RUN = 20
_MAX_SECONDS_BETWEEN_LOGS = 10


def record_update(model: Model, learning_rate: float, estimate: Estimate) -> None:
    model.logger.record("train/sigma", float(np.mean(model.sigma)))
    model.logger.record("train/learning_rate", learning_rate)
    model.logger.record("train/gradient_norm", float(np.sqrt(estimate.theta @ estimate.theta)))
    if schedule := model.sigma_rule.schedule:
        model.logger.record("train/phase", schedule.phase(model.sigma_rule.position))


def dump(model: Model) -> None:
    logger, seconds = model.logger, max((time.time_ns() - model.start_time) / 1e9, 1e-9)
    if model.ep_info_buffer:
        logger.record("rollout/ep_rew_mean", safe_mean([info["r"] for info in model.ep_info_buffer]))
        logger.record("rollout/ep_len_mean", safe_mean([info["l"] for info in model.ep_info_buffer]))
    if model.ep_success_buffer:
        logger.record("rollout/success_rate", safe_mean(model.ep_success_buffer))
    logger.record("time/iterations", model.iteration, exclude="tensorboard")
    logger.record("time/fps", int((model.num_timesteps - model._num_timesteps_at_start) / seconds))
    logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
    logger.record("time/total_timesteps", model.num_timesteps, exclude="tensorboard")
    logger.dump(model.num_timesteps)


class Log:
    """Takes in the batches of one call of `learn`, and writes the logs when they are due."""

    def __init__(self, model: Model, interval: int | None) -> None:
        self._model, self._interval = model, interval
        self._logged_share, self._logged_time = -1, 0.0

    def add(self, batch: Batch, progress: float) -> None:
        model, share = self._model, int(progress * _LOGS_PER_RUN)
        assert model.ep_info_buffer is not None and model.ep_success_buffer is not None
        model.ep_info_buffer.extend(batch.episode_infos(model.start_time / 1e9, first=-model._stats_window_size))
        model.ep_success_buffer.extend(batch.successes[batch.successes == batch.successes].tolist())
        is_due = share > self._logged_share or time.monotonic() > self._logged_time + _MAX_SECONDS_BETWEEN_LOGS
        if self._interval and (is_due if self._interval < 0 else model.iteration % self._interval == 0):
            model.dump_logs()
            self._logged_share, self._logged_time = share, time.monotonic()
