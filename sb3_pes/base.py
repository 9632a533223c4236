"""The one learning loop: σ → noise → episodes → gradient → update."""

import contextlib
import functools
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import unwrap_vec_normalize
from threadpoolctl import ThreadpoolController

from sb3_pes import checks, settings
from sb3_pes.cadence import Cadence, leaves
from sb3_pes.callbacks import SigmaScheduleCallback
from sb3_pes.env_record import describe_env
from sb3_pes.errors import DivergenceError
from sb3_pes.exploration import ActionExploration, Estimate, Exploration, ParameterExploration
from sb3_pes.normalization import standardizer, vec_statistics
from sb3_pes.persistence import PersistentAlgorithm
from sb3_pes.policies import DeterministicPolicy, LinearPolicy, MlpPolicy
from sb3_pes.rollout.batch import Batch, Limits, Plan
from sb3_pes.rollout.player import Player
from sb3_pes.rollout.pools import frozen
from sb3_pes.spaces import check_spaces

_LOGS_PER_RUN = 20
_MAX_SECONDS_BETWEEN_LOGS = 10

_thread_pools = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold a Ctrl-C back until the block is through."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            signal.raise_signal(signal.SIGINT)


class EpisodicPolicyGradient(PersistentAlgorithm):
    """What PES, SLPG, GPOMDP and PGPE share. Each iteration plays `n_episodes` whole episodes, then updates θ once.

    :param policy: "LinearPolicy", "MlpPolicy" or a `DeterministicPolicy` subclass
    :param env: a Gymnasium env, its id, or a VecEnv
    :param learning_rate: a number or a schedule. With `natural_gradient` it is the step in units of σ (0.2 by
        default); without, it is Adam's (0.01).
    :param exploration: "action" or "parameter": where the noise goes
    :param n_episodes: N, the episodes per iteration
    :param gamma: the discount
    :param max_iterations: `learn` stops once the model has made this many updates in all
    :param baseline: None (the paper's), "leave_one_out", "fitted" (on state and time, for action noise) or "auto"
    :param mirrored: play pairs with opposite noise from one reset; on by default for parameter noise
    :param natural_gradient: step a fixed distance along the natural gradient, instead of giving Adam the gradient
    :param fisher_damping: added to the Fisher matrix of action noise, relative to its diagonal
    :param elite_fraction: update θ from only this best share of the episodes or pairs (parameter noise)
    :param survival_bonus: taken off every reward in the update, though not in the logs
    :param backend: "auto", "compiled", "mujoco" or "env". A named one that can't serve raises `BackendError`.
    :param compile_contacts: let the compiled back end take models whose spheres, capsules and planes can touch
    :param ray_workers: spread each iteration's episodes over this many Ray workers
    :param max_episode_length: an episode that outlasts this raises `LimitError`
    :param max_batch_mb: a batch that needs more memory raises `LimitError`
    :param policy_kwargs: see `LinearPolicy`, `MlpPolicy` and `DeterministicPolicy`
    :param stats_window_size: how many episodes the logged means cover
    :param tensorboard_log: a folder for TensorBoard's logs
    :param verbose: 1 prints the back end and the logs
    :param seed: repeats a run exactly
    :param device: where θ is kept. "auto" is the CPU, which is fastest for these policies.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"LinearPolicy": LinearPolicy, "MlpPolicy": MlpPolicy}
    policy: DeterministicPolicy

    def __init__(
        self,
        policy: str | type[DeterministicPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        *,
        exploration: str,
        n_episodes: int = 16,
        gamma: float = 1.0,
        max_iterations: int | None = None,
        baseline: str | None = "auto",
        mirrored: bool | None = None,
        natural_gradient: bool = True,
        fisher_damping: float = 1.0,
        elite_fraction: float = 1.0,
        survival_bonus: float = 0.0,
        backend: str = "auto",
        compile_contacts: bool = False,
        ray_workers: int = 0,
        max_episode_length: int = 100_000,
        max_batch_mb: float = 4096,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        if kwargs:
            checks.known(type(self).__name__, kwargs, self.setting_names())
        # The env is attached below: BaseAlgorithm would reject unbounded actions, and Dict observations for "MlpPolicy".
        super().__init__(
            policy,
            None,
            learning_rate,  # type: ignore[arg-type]
            policy_kwargs=policy_kwargs,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device="cpu" if device == "auto" else device,
            seed=seed,
        )
        self.exploration = exploration
        self.n_episodes = n_episodes
        self.gamma = gamma
        self.max_iterations = max_iterations
        self.baseline = baseline
        self.mirrored = mirrored
        self.natural_gradient = natural_gradient
        self.fisher_damping = fisher_damping
        self.elite_fraction = elite_fraction
        self.survival_bonus = survival_bonus
        self.backend = backend
        self.compile_contacts = compile_contacts
        self.ray_workers = ray_workers
        self.max_episode_length = max_episode_length
        self.max_batch_mb = max_batch_mb

        self._stamp()
        self.iteration = 0
        self.env_record: dict[str, Any] = {}
        self._noise_seed: int | None = None
        self._policy_defaults: dict[str, Any] = {}
        self._player: Player | None = None
        self._player_key: tuple[Any, ...] = ()
        self.schedule_callback: SigmaScheduleCallback | None = None
        if env is not None:
            env = maybe_make_env(env, verbose)
            check_spaces(env.observation_space, env.action_space)
            self.env = self._wrap_env(env, verbose)
            self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
            self.n_envs, self._vec_normalize_env = self.env.num_envs, unwrap_vec_normalize(self.env)
        if _init_setup_model:
            if env is None:
                raise ValueError("env must be a Gymnasium env, its id or a VecEnv, got None")
            self._setup_model()
            self.env_record = describe_env(self.env)
            if self.backend in ("compiled", "mujoco"):
                self.player()

    def _setup_model(self) -> None:
        self._check_stamp()
        self._restore_vec_statistics()
        settings.resolve(self)
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        if self._noise_seed is None:
            self._noise_seed = int(np.random.randint(2**31))
        if isinstance(self.policy_class, str):
            self.policy_class = self._get_policy_from_name(self.policy_class)
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, DeterministicPolicy)):
            raise ValueError(
                f"policy must be 'LinearPolicy', 'MlpPolicy' or a DeterministicPolicy class, got {self.policy_class!r}"
            )
        self._policy_defaults = self._policy_defaults or {
            "normalize_obs": not self._env_normalizes(),
            "optimizer_class": "SGD" if self.natural_gradient else "Adam",
        }
        arguments = {**self._policy_defaults, **self.policy_kwargs, "exploration": self.exploration}
        self.policy = self.policy_class(self.observation_space, self.action_space, **arguments).to(self.device)
        self.policy.seed_noise(self._noise_seed)
        self._check_env()
        self.policy.optimizer  # noqa: B018  (bad optimiser arguments should fail now)
        self._setup_sigma()

    def _setup_sigma(self) -> None:
        """Check the settings of the σ rule, and give the policy its σ."""
        raise NotImplementedError

    def _env_normalizes(self) -> bool:
        return vec_statistics(self._vec_normalize_env) is not None

    def _check_env(self) -> None:
        if self.policy.normalize_obs and self._env_normalizes():
            raise ValueError(
                "The policy has normalize_obs=True and the env has a VecNormalize with norm_obs=True: use one of them"
            )
        per_episode = self.policy.n_inputs + self.noise_size + 32
        Limits(self.max_episode_length, self.max_batch_mb).check_episodes(self.n_episodes, per_episode)

    def _keep_inputs_consistent(self) -> None:
        """θ must go on meeting the kind of observation that it was made for."""
        if self.iteration and self._env_normalizes() != (self._vec_statistics is not None):
            trained, now = ("without", "one") if self._env_normalizes() else ("under", "none")
            raise ValueError(f"The model was trained {trained} a VecNormalize with norm_obs=True, but its env has {now}")
        self._vec_statistics = vec_statistics(self._vec_normalize_env)
        statistics, is_default = self.policy.statistics, "normalize_obs" not in self.policy_kwargs
        if statistics is not None and is_default and statistics.seen().n == 0 and self.policy.is_acting():
            statistics.hold_at_identity()

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the global generators, the env, and the noise of training and of `predict`."""
        super().set_random_seed(seed)
        if seed is not None:
            self.seed = self._noise_seed = seed
            if hasattr(self, "policy"):
                self.policy.seed_noise(seed)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3, but the number of envs may change."""
        venv = self._wrap_env(env, self.verbose)
        self._vec_statistics = self.vec_normalize_statistics() if self.iteration else None
        n_envs, self.n_envs = self.n_envs, venv.num_envs
        try:
            super().set_env(venv, force_reset)
        except ValueError:
            self.n_envs = n_envs
            raise
        self._restore_vec_statistics()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "lr_schedule", "_last_obs", "_player", "_player_key", "schedule_callback"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    @property
    def sigma(self) -> Any:
        """The scale of the exploration noise."""
        return self.policy.sigma

    @sigma.setter
    def sigma(self, value: float) -> None:
        # Also in __dict__, which is what SB3 saves and where `load` puts an override.
        self.policy.sigma = vars(self)["sigma"] = checks.positive("sigma", value)

    @property
    def noise_size(self) -> int:
        """The number of dimensions that the noise has."""
        return self.policy.n_outputs if self.exploration == "action" else sum(each.numel() for each in self.policy.trainable)

    @property
    def active_backend(self) -> str | None:
        """The back end in use: "compiled", "mujoco" or "env". None without an env."""
        return None if self.env is None else self.player().backend

    def player(self) -> Player:
        """What plays the episodes, brought up to date with the settings and the env."""
        if self.env is None:
            raise ValueError("The model has no env: pass one to load() or set_env()")
        limits = Limits(self.max_episode_length, self.max_batch_mb)
        key = (self.env, self.n_episodes, self.backend, self.compile_contacts, self.ray_workers, limits)
        if self._player is None or key != self._player_key:
            self._player, self._player_key, earlier = Player(*key), key, None
        else:
            earlier = self._player.backend
            self._player.follow_edits()
        if self.verbose and self._player.backend != earlier:
            print(f"Using the {self._player.backend} back end: {self._player.reason}")
        return self._player

    def explorer(self) -> Exploration:
        kind = ActionExploration if self.exploration == "action" else ParameterExploration
        return kind(*(getattr(self, field.name) for field in fields(Exploration)))

    def _own_schedule(self) -> SigmaScheduleCallback | None:
        return None

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        root = super()._init_callback(callback, progress_bar)
        given = [each for each in leaves(root, open_subclasses=True) if isinstance(each, SigmaScheduleCallback)]
        if len(given) > 1:
            raise ValueError(f"callback has {len(given)} SigmaScheduleCallbacks; σ can follow only one")
        self.schedule_callback = given[0] if given else self._own_schedule()
        if self.schedule_callback is not None and not given:
            self.schedule_callback.init_callback(self)
            root = CallbackList([self.schedule_callback, root])
            root.model = self  # `init_callback` would initialise the user's callbacks a second time
        return root

    def _step(self, estimate: Estimate, learning_rate: float) -> None:
        optimizer, theta = self.policy.optimizer, self.policy.parameters_to_vector()
        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        for parameter, values in zip(self.policy.trainable, self.policy.split(-estimate.direction), strict=True):
            parameter.grad = values
        optimizer.step()
        if not np.isfinite(self.policy.parameters_to_vector()).all():
            self.policy.load_from_vector(theta)
            raise DivergenceError(f"The update made θ NaN or infinite at learning_rate={learning_rate}.")

    def _estimate(self, player: Player) -> tuple[Plan, Batch, Estimate]:
        explorer, sigma = self.explorer(), np.broadcast_to(self.sigma, self.noise_size)
        # A function of the seed and the iteration alone, so there is no generator state to lose or to save.
        rng = np.random.Generator(np.random.SFC64([self._noise_seed, self.iteration]))  # type: ignore[arg-type]
        plan = explorer.plan(
            player.adapt(self.policy.controller()), self.policy.parameters_to_vector(), sigma, rng, self.iteration
        )
        batch = player.play(plan)
        if self.iteration == 0 and batch.steps is not None and self._has_blank_statistics(player):
            # This batch saw raw observations, but the step will be applied to normalised ones.
            played = np.arange(len(batch.steps.inputs))[:, None] < batch.lengths
            batch.steps.inputs[played] = standardizer(batch.observations)(batch.steps.inputs[played])
        with np.errstate(all="ignore"):
            estimate = explorer.estimate(self.policy, plan, batch, sigma)
        if not np.isfinite(np.concatenate(estimate)).all():
            raise DivergenceError("The gradient is NaN or infinite.")
        return plan, batch, estimate

    def _has_blank_statistics(self, player: Player) -> bool:
        if self.policy.statistics is not None:
            return self.policy.statistics.seen().n == 0
        normalize: Any = player.stack.normalize
        return normalize is not None and normalize.norm_obs and normalize.training and normalize.obs_rms.count < 1

    def _iterate(self) -> Batch:
        player = self.player()
        plan, batch, estimate = self._estimate(player)
        learning_rate = checks.non_negative("learning_rate", self.lr_schedule(self._current_progress_remaining))
        self.logger.record("train/sigma", float(np.mean(self.sigma)))
        with _uninterrupted():
            self._step(estimate, learning_rate)
            self.policy.update_statistics(batch.observations)
            player.record(plan, batch)
            self.iteration += 1
            self._n_updates += 1
            self._episode_num += len(batch.lengths)
            self.num_timesteps += batch.observations.n
            if self.schedule_callback is not None:
                self.schedule_callback.advance()

        assert self.ep_info_buffer is not None and self.ep_success_buffer is not None
        self.ep_info_buffer.extend(batch.episode_infos(self.start_time / 1e9, first=-self._stats_window_size))
        self.ep_success_buffer.extend(info["is_success"] for info in batch.final_infos if "is_success" in info)
        self.logger.record("train/learning_rate", learning_rate)
        self.logger.record("train/gradient_norm", float(np.sqrt(estimate.theta @ estimate.theta)))
        return batch

    def dump_logs(self) -> None:
        """Write the logged values."""
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([info["r"] for info in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", safe_mean([info["l"] for info in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        self.logger.record("time/iterations", self.iteration, exclude="tensorboard")
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

    def progress(self) -> float:
        """The share of `learn`'s budget that is used, by steps or by `max_iterations`, whichever is further."""
        by_iterations = self.iteration / self.max_iterations if self.max_iterations else 0.0
        return min(1.0, max(self.num_timesteps / self._total_timesteps if self._total_timesteps else 1.0, by_iterations))

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = -1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for at least `total_timesteps` steps, in whole iterations, or until `max_iterations`.

        :param log_interval: iterations between logs. None or 0 is never; −1 is 20 times a run and at least every 10 s.
        """
        total_timesteps = checks.count("total_timesteps", total_timesteps, minimum=0)
        self._check_env()
        self.player()
        self._keep_inputs_consistent()
        tb_log_name = tb_log_name or type(self).__name__
        with frozen(self._vec_normalize_env):
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
        self.env_record = describe_env(self.env)
        if self.max_iterations is not None and self.iteration >= self.max_iterations:
            warnings.warn(f"Nothing to do: the model has reached max_iterations={self.max_iterations}.", stacklevel=2)

        callback.on_training_start(locals(), globals())
        cadence, going, logged_share, logged_time = Cadence(self, callback), True, -1, 0.0
        # BLAS threads gain nothing at these sizes, and would spin on the cores that the simulation needs.
        blas_limit = _thread_pools().limit(limits=None if self.active_backend == "env" else 1, user_api="blas")
        with blas_limit, self.schedule_callback.cleanup if self.schedule_callback else contextlib.nullcontext():
            while going and self.progress() < 1:
                self._current_progress_remaining = 1 - self.progress()
                callback.on_rollout_start()
                batch = self._iterate()
                share = int(self.progress() * _LOGS_PER_RUN)
                is_due = share > logged_share or time.monotonic() > logged_time + _MAX_SECONDS_BETWEEN_LOGS
                if log_interval and (is_due if log_interval < 0 else self.iteration % log_interval == 0):
                    self.dump_logs()
                    logged_share, logged_time = share, time.monotonic()
                going = cadence.replay(batch)
                callback.on_rollout_end()
        callback.on_training_end()
        return self


def check_model(model: Any) -> None:
    if not isinstance(model, EpisodicPolicyGradient):
        raise TypeError(f"model must be a PES, SLPG, GPOMDP or PGPE, got {type(model).__name__}")
