"""Episodes on workers. Each is played alone from its seed, so the result doesn't depend on who plays it."""

import functools
import pickle

import gymnasium as gym

from sb3_pes.envs.pickling import pickled
from sb3_pes.errors import BackendError
from sb3_pes.rollout import cluster
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings
from sb3_pes.rollout.pools import GymPool
from sb3_pes.rollout.processes import BrokenProcessPool, Worker
from sb3_pes.rollout.stepped import Episode, Round, collect, new_episodes

_MAX_RETRIES = 5
_worker_env = functools.lru_cache(maxsize=32)(pickle.loads)

type Shares = list[list[Episode]]  # one for each worker


def _play(envs: list[bytes], plan: Plan, episodes: list[Episode], limits: RolloutSettings) -> list[Episode]:
    indices = plan.env_indices(len(envs))
    for episode in episodes:
        Round(GymPool([_worker_env(envs[indices[episode.index]])]), plan, {0: [episode]}, limits).play()
    return episodes


class _OnRay:
    def __init__(self) -> None:
        self._ray = cluster.connect()
        self._task = self._ray.remote(num_cpus=1, max_retries=_MAX_RETRIES)(_play)
        self._shipped: list[bytes] = []

    def play(self, envs: list[bytes], plan: Plan, shares: Shares, limits: RolloutSettings) -> Shares:
        if envs != self._shipped:
            self._shipped, self._reference = envs, self._ray.put(envs)
        try:
            return self._ray.get([self._task.remote(self._reference, plan, share, limits) for share in shares])
        except self._ray.exceptions.RayTaskError as error:
            raise error.cause from error


class _OnProcesses:
    def __init__(self, n_workers: int) -> None:
        self._workers = [Worker() for _ in range(n_workers)]

    def play(self, envs: list[bytes], plan: Plan, shares: Shares, limits: RolloutSettings) -> Shares:
        played, missing = [], list(zip(self._workers, shares, strict=False))
        for _ in range(1 + _MAX_RETRIES):
            jobs = [(worker, share, worker.submit(_play, envs, plan, share, limits)) for worker, share in missing]
            missing = [(worker, share) for worker, share, job in jobs if isinstance(job.exception(), BrokenProcessPool)]
            played += [job.result() for worker, share, job in jobs if (worker, share) not in missing]
            if not missing:
                return played
        raise RuntimeError(f"A worker's process died {1 + _MAX_RETRIES} times on the same episodes: the env may crash it.")


class RemoteEpisodes:
    """Plays plans on `n_workers` Ray tasks if a cluster is configured, and else on as many local processes.

    The episodes of a worker that dies are played again.
    """

    def __init__(self, envs: list[gym.Env], n_workers: int) -> None:
        self._envs, self._n_workers = envs, n_workers
        self._workers = _OnRay() if cluster.is_configured() else _OnProcesses(n_workers)

    def play(self, plan: Plan, limits: RolloutSettings) -> Batch:
        try:
            envs = [pickled(env) for env in self._envs]
        except (TypeError, pickle.PicklingError) as error:
            raise BackendError(f"ray_workers={self._n_workers} needs an env that can be pickled: {error}") from error
        episodes = new_episodes(plan)
        shares = [episodes[worker :: self._n_workers] for worker in range(min(self._n_workers, len(episodes)))]
        played = self._workers.play(envs, plan, shares, limits)
        return collect(plan, sorted((episode for share in played for episode in share), key=lambda episode: episode.index))
