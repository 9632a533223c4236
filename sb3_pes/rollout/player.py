"""Plays plans on a VecEnv through the fastest back end that reproduces it."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_pes.controller import Controller
from sb3_pes.errors import BackendError
from sb3_pes.normalization import vec_normalizer, vec_statistics
from sb3_pes.rollout.batch import Batch, Limits, Plan, check_finite
from sb3_pes.rollout.pools import GymPool, VecPool, frozen
from sb3_pes.rollout.remote import RemoteEpisodes
from sb3_pes.rollout.simulated import SimulatedEpisodes
from sb3_pes.rollout.stack import EnvStack
from sb3_pes.rollout.stepped import play_stepped
from sb3_pes.sim.choice import LiveSimulation
from sb3_pes.sim.vec_env import BatchedVecEnv
from sb3_pes.wrappers import horizon_of


class Player:
    """`backend` and `reason` say what is in use and why. They can change when the env is edited."""

    def __init__(
        self, venv: VecEnv, n_episodes: int, backend: str, compile_contacts: bool, ray_workers: int, limits: Limits
    ) -> None:
        self.stack = EnvStack(venv)
        if type(core := self.stack.core) is BatchedVecEnv:
            backend = core.backend if backend == "auto" else backend
            compile_contacts = compile_contacts or core.compile_contacts
        self._n_episodes, self._requested, self._compile_contacts, self._limits = n_episodes, backend, compile_contacts, limits
        if ray_workers and not self.stack.envs:
            raise BackendError(f"ray_workers={ray_workers} needs Gymnasium envs to send, not a {type(core).__name__}")
        self._remote = RemoteEpisodes(self.stack.envs, ray_workers) if ray_workers else None
        self._vec_pool: VecPool | None = None
        self._choose()

    def _choose(self) -> None:
        self._live: LiveSimulation | None = None
        self._kernels: dict[Any, SimulatedEpisodes] = {}
        self._layout: Any = None  # so that a choice which raises is made again
        self.reason = "episodes are played on Ray workers" if self._remote else "it was asked for"
        if self._requested != "env" and not self._remote:
            try:
                if not self.stack.envs:
                    raise BackendError(f"it can't see through {type(self.stack.core).__name__}")
                if self.stack.core.render_mode == "human":
                    raise BackendError("the env renders every step")
                self._live = LiveSimulation(self.stack.envs, self._n_episodes, self._requested, self._compile_contacts)
                self.reason = self._live.reason
            except BackendError as error:
                if self._requested != "auto":
                    raise BackendError(f"backend={self._requested!r} can't serve this env: {error}") from error
                self.reason = f"no fast one fits, because {error}"
        self._layout = self.stack.layout()

    def follow_edits(self) -> None:
        if self.stack.layout() != self._layout:
            self._choose()
        elif self._live is not None:
            try:
                if self._live.refresh():
                    self._kernels, self.reason = {}, self._live.reason
            except BackendError:
                self._choose()

    @property
    def backend(self) -> str:
        return "env" if self._live is None else self._live.simulation.physics.name

    def adapt(self, controller: Controller) -> Controller:
        """The controller, taking over the work of a `VecNormalize` that rollouts bypass."""
        statistics = vec_statistics(self.stack.normalize)
        return controller if statistics is None else replace(controller, normalizer=vec_normalizer(statistics))

    def _play(self, plan: Plan) -> Batch:
        horizons = [horizon_of(env) for env in self.stack.envs]
        longest, horizon = self._limits.longest(plan), horizons[0] if horizons else None
        if horizon is not None and longest < min(horizon, self._limits.max_episode_length):
            raise self._limits.exceeded(plan)
        if self._live is not None:
            shape = plan.theta.shape, plan.action_sigma is None, plan.controller.normalizer is None
            if shape not in self._kernels:
                self._kernels[shape] = SimulatedEpisodes(self._live.simulation, plan, min(longest, horizon or longest))
            return self._kernels[shape].play(plan, horizon, self._limits)
        if self._remote is not None:
            return self._remote.play(plan, self._limits)
        if self.stack.envs:
            return play_stepped(GymPool(self.stack.envs), plan, self._limits)
        self._vec_pool = VecPool(self.stack.core)
        with frozen(self._vec_pool.normalize):
            return play_stepped(self._vec_pool, plan, self._limits)

    def play(self, plan: Plan) -> Batch:
        start = time.time()
        batch = self._play(plan)
        check_finite(batch.observations.var, batch.returns)
        # The episodes ran side by side. Monitor files want them one after another.
        batch.end_times = start + np.arange(1, plan.n_episodes + 1) * ((time.time() - start) / plan.n_episodes)
        return batch

    def record(self, plan: Plan, batch: Batch) -> None:
        """Bring the monitors and `VecNormalize` up to date with a batch that training has used."""
        envs_were_stepped = self._live is None and self._remote is None
        self.stack.record(batch, None if envs_were_stepped else plan.env_indices(len(self.stack.envs)))
        normalize: Any = self.stack.normalize
        if normalize is not None and normalize.training and normalize.norm_obs:
            shape, (mean, var, count) = normalize.obs_rms.mean.shape, batch.observations
            normalize.obs_rms.update_from_moments(mean.reshape(shape), var.reshape(shape), count)
        if self._vec_pool is not None and self._vec_pool.next_statistics is not None:
            self._vec_pool.normalize.obs_rms = self._vec_pool.next_statistics  # type: ignore[union-attr]
