"""Plays plans on a VecEnv through the fastest back end that reproduces it."""

import copy
import dataclasses
import functools
import operator
import os
import sys
import time

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_pes.envs.normalization import coefficients
from sb3_pes.envs.stack import EnvStack, Records, trim_monitors, write_records
from sb3_pes.envs.wrappers import horizon_of, recorders_of
from sb3_pes.errors import BackendError
from sb3_pes.policy.controller import Controller, Normalizer
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings, check_finite
from sb3_pes.rollout.pools import GymPool, VecPool
from sb3_pes.rollout.remote import RemoteEpisodes
from sb3_pes.rollout.simulated import SimulatedEpisodes
from sb3_pes.rollout.stepped import play_stepped
from sb3_pes.sim.choice import Backend
from sb3_pes.sim.mirror import Mirror
from sb3_pes.sim.simulation import Edited
from sb3_pes.sim.vec_env import BatchedVecEnv
from sb3_pes.trace.heap import Place
from sb3_pes.trace.transfer import add_to

_EPISODES_BETWEEN_TRIMS = 2000
_own_settings = operator.attrgetter(*(field.name for field in dataclasses.fields(RolloutSettings)))


def _catch_up(
    records: list[Records], counts: dict[Place, np.ndarray], end_times: np.ndarray, chosen: np.ndarray, env: gym.Env
) -> None:
    """Enter the `chosen` episodes in an env that wasn't stepped."""
    write_records(env, records, end_times, chosen)
    for place, changes in counts.items():
        add_to(env, place, changes[chosen].sum().item())


_first_process = functools.cache(os.getpid)


def _avoid_inherited_threads() -> None:
    """In a forked child, torch would wait for ever for the threads that its parent had started."""
    if _first_process() != os.getpid():
        th.set_num_threads(1)


class Player:
    """`backend` says what is in use and why. That can change when the env is edited."""

    def __init__(self, venv: VecEnv, settings: RolloutSettings) -> None:
        _avoid_inherited_threads()
        self.venv, self._settings, self.stack = venv, settings, EnvStack(venv)
        core, requested, compile_contacts = self.stack.core, settings.backend, settings.compile_contacts
        if isinstance(core, BatchedVecEnv):
            requested = core.backend if requested == "auto" else requested
            compile_contacts = core.compile_contacts if compile_contacts is None else compile_contacts
        if settings.ray_workers and not self.stack.envs:
            raise BackendError(f"ray_workers={settings.ray_workers} needs Gymnasium envs to send, not a {type(core).__name__}")
        self._remote = RemoteEpisodes(self.stack.envs, settings.ray_workers) if settings.ray_workers else None
        requested = "env" if self._remote else requested
        self._mirror = Mirror(core) if type(core) is SubprocVecEnv and requested != "env" else None
        self.backend = Backend(self.stack.envs, settings.n_episodes, requested, compile_contacts, core, mirror=self._mirror)
        self._kernels: dict[tuple, SimulatedEpisodes] = {}
        self._process, self._untrimmed = os.getpid(), 0

    def serves(self, venv: VecEnv, settings: RolloutSettings) -> bool:
        return venv is self.venv and self._process == os.getpid() and _own_settings(settings) == _own_settings(self._settings)

    def follow_edits(self) -> None:
        self.backend.refresh()

    def normalizer(self) -> Normalizer | None:
        """What a `VecNormalize` that rollouts bypass would do."""
        statistics = self.stack.bypassed.statistics
        return Normalizer(*coefficients(statistics, self.venv.observation_space.shape)) if statistics else None

    def adapt(self, controller: Controller) -> Controller:
        """The controller, taking over that work."""
        return copy.replace(controller, normalizer=outer) if (outer := self.normalizer()) else controller

    def _play(self, plan: Plan) -> Batch:
        limits, envs = self._settings, self.stack.envs
        longest, horizon = limits.longest(plan), horizon_of(envs[0]) if envs else None
        if horizon is not None and longest < min(horizon, limits.max_episode_length):
            raise limits.exceeded(plan)
        while simulation := self.backend.simulation:
            is_raw = plan.controller.normalizer is None
            shape = simulation, plan.theta.shape, plan.action_sigma is None or plan.white_noise, is_raw
            try:
                if shape not in self._kernels:
                    self._kernels = {key: each for key, each in self._kernels.items() if key[0] is simulation}
                    self._kernels[shape] = SimulatedEpisodes(simulation, self.backend.audit, plan, longest)
                batch = self._kernels[shape].play(plan, limits)
            except Edited as edit:
                self.backend.follow(edit)
            except BackendError as error:
                self.backend.give_up(error)
            else:
                self.backend.note_success()
                if self.backend.is_wasteful(batch.observations.n):
                    self.backend.choose()
                return batch
        if self._remote is not None:
            return self._remote.play(plan, limits)
        if envs:
            return play_stepped(GymPool(envs), plan, limits)
        with self.stack.inner.frozen():
            return play_stepped(VecPool(self.stack), plan, limits)

    def play(self, plan: Plan) -> Batch:
        start = time.time()
        batch = self._play(plan)
        check_finite(batch.observations.var, batch.returns)
        # The episodes ran side by side. Monitor files want them one after another.
        batch.end_times = start + np.arange(1, plan.n_episodes + 1) * ((time.time() - start) / plan.n_episodes)
        return batch

    def record(self, plan: Plan, batch: Batch) -> None:
        """Bring the monitors and the env's statistics up to date with a batch that training has used."""
        envs, records = self.backend.envs, batch.records
        if self._remote is not None:
            records = [Records(batch.returns, batch.lengths, {})] * len(recorders_of(envs[0]))
        if records or batch.counts:
            catch_up = functools.partial(_catch_up, records, batch.counts, batch.end_times)
            indices = plan.env_indices(len(envs))
            updates = [functools.partial(catch_up, indices == index) for index in range(len(envs))]
            if self._mirror is not None:
                self._mirror.call(updates)
            for update, env in zip(updates, self.stack.envs, strict=False):
                update(env)
        self.stack.record(batch.returns, batch.lengths, batch.end_times)
        self.stack.bypassed.add(*batch.observations)
        self.stack.inner.commit()
        self._untrimmed += plan.n_episodes
        if self._untrimmed >= _EPISODES_BETWEEN_TRIMS:
            self.trim_monitors()

    def trim_monitors(self) -> None:
        core, self._untrimmed = self.stack.bottom, 0
        for env in getattr(core, "envs", ()):
            trim_monitors(env)
        if isinstance(core, SubprocVecEnv) and not core.waiting and sys.exception() is None:
            Mirror(core).call([trim_monitors] * core.num_envs)
