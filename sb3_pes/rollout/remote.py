"""Episodes on Ray workers. Each is played alone from its seed, so the result doesn't depend on who plays it."""

import functools
import pickle

import gymnasium as gym

from sb3_pes.envs.pickling import pickled
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings
from sb3_pes.rollout.cluster import connect
from sb3_pes.rollout.pools import GymPool
from sb3_pes.rollout.stepped import Episode, Round, collect, new_episodes

_worker_env = functools.lru_cache(maxsize=32)(pickle.loads)


def _play(envs: list[bytes], plan: Plan, episodes: list[Episode], limits: RolloutSettings) -> list[Episode]:
    indices = plan.env_indices(len(envs))
    for episode in episodes:
        Round(GymPool([_worker_env(envs[indices[episode.index]])]), plan, {0: [episode]}, limits).play()
    return episodes


class RemoteEpisodes:
    """Plays plans on `n_workers` Ray tasks at a time. Ray runs a task again if its worker dies."""

    def __init__(self, envs: list[gym.Env], n_workers: int) -> None:
        self._ray, self._envs, self._n_workers = connect(), envs, n_workers
        self._task = self._ray.remote(num_cpus=1, max_retries=5)(_play)
        self._shipped: list[bytes] = []

    def play(self, plan: Plan, limits: RolloutSettings) -> Batch:
        if (envs := [pickled(env) for env in self._envs]) != self._shipped:
            self._shipped, self._reference = envs, self._ray.put(envs)
        episodes = new_episodes(plan)
        shares = [episodes[worker :: self._n_workers] for worker in range(min(self._n_workers, len(episodes)))]
        try:
            played = self._ray.get([self._task.remote(self._reference, plan, share, limits) for share in shares])
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from error
        return collect(plan, sorted((episode for share in played for episode in share), key=lambda episode: episode.index))
