"""Plays plans on a VecEnv through the fastest back end that reproduces it."""

import copy
import dataclasses
import operator
import time

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_pes.envs.normalization import coefficients
from sb3_pes.envs.stack import EnvStack, Records, write_records
from sb3_pes.envs.wrappers import horizon_of, recorders_of
from sb3_pes.errors import BackendError
from sb3_pes.policy.controller import Controller, Normalizer
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings, check_finite
from sb3_pes.rollout.pools import GymPool, VecPool
from sb3_pes.rollout.remote import RemoteEpisodes
from sb3_pes.rollout.simulated import SimulatedEpisodes
from sb3_pes.rollout.stepped import play_stepped
from sb3_pes.sim.choice import Backend
from sb3_pes.sim.simulation import Edited
from sb3_pes.sim.vec_env import BatchedVecEnv

_own_settings = operator.attrgetter(*(field.name for field in dataclasses.fields(RolloutSettings)))


class Player:
    """`backend` says what is in use and why. That can change when the env is edited."""

    def __init__(self, venv: VecEnv, settings: RolloutSettings) -> None:
        self.venv, self._settings, self.stack = venv, settings, EnvStack(venv)
        core, requested, compile_contacts = self.stack.core, settings.backend, settings.compile_contacts
        if isinstance(core, BatchedVecEnv):
            requested = core.backend if requested == "auto" else requested
            compile_contacts = compile_contacts or core.compile_contacts
        if settings.ray_workers and not self.stack.envs:
            raise BackendError(f"ray_workers={settings.ray_workers} needs Gymnasium envs to send, not a {type(core).__name__}")
        self._remote = RemoteEpisodes(self.stack.envs, settings.ray_workers) if settings.ray_workers else None
        requested = "env" if self._remote else requested
        self.backend = Backend(self.stack.envs, settings.n_episodes, requested, compile_contacts, core)
        self._kernels: dict[tuple, SimulatedEpisodes] = {}

    def serves(self, venv: VecEnv, settings: RolloutSettings) -> bool:
        return venv is self.venv and _own_settings(settings) == _own_settings(self._settings)

    def follow_edits(self) -> None:
        self.backend.refresh()

    def adapt(self, controller: Controller) -> Controller:
        """The controller, taking over the work of a `VecNormalize` that rollouts bypass."""
        statistics, shape = self.stack.bypassed.statistics, self.venv.observation_space.shape
        return copy.replace(controller, normalizer=Normalizer(*coefficients(statistics, shape))) if statistics else controller

    def _play(self, plan: Plan) -> Batch:
        limits, envs = self._settings, self.stack.envs
        longest, horizon = limits.longest(plan), horizon_of(envs[0]) if envs else None
        if horizon is not None and longest < min(horizon, limits.max_episode_length):
            raise limits.exceeded(plan)
        while simulation := self.backend.simulation:
            shape = simulation, plan.theta.shape, plan.action_sigma is None, plan.controller.normalizer is None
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
                return batch
        if self._remote is not None:
            return self._remote.play(plan, limits)
        if envs:
            return play_stepped(GymPool(envs), plan, limits)
        with self.stack.inner.frozen():
            return play_stepped(VecPool(self.stack.core, self.stack.inner), plan, limits)

    def play(self, plan: Plan) -> Batch:
        start = time.time()
        batch = self._play(plan)
        check_finite(batch.observations.var, batch.returns)
        # The episodes ran side by side. Monitor files want them one after another.
        batch.end_times = start + np.arange(1, plan.n_episodes + 1) * ((time.time() - start) / plan.n_episodes)
        return batch

    def record(self, plan: Plan, batch: Batch) -> None:
        """Bring the monitors and the env's statistics up to date with a batch that training has used."""
        envs, records = self.stack.envs, batch.records
        if self._remote is not None:
            records = [Records(batch.returns, batch.lengths, {})] * len(recorders_of(envs[0]))
        for index, env in enumerate(envs if records else ()):
            write_records(env, records, batch.end_times, plan.env_indices(len(envs)) == index)
        batch.count_into_envs()
        self.stack.record(batch.returns, batch.lengths, batch.end_times)
        self.stack.bypassed.add(*batch.observations)
        self.stack.inner.commit()
