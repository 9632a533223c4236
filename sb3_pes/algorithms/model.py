"""What a model is made of: settings, an env, a policy, a rule for σ and a player."""

import contextlib
import copy
import dataclasses
import inspect
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from sb3_pes import checks
from sb3_pes.algorithms.settings import Settings
from sb3_pes.envs.making import as_env
from sb3_pes.envs.normalization import Normalization, VecStatistics, coefficients
from sb3_pes.envs.record import EnvRecord, describe_env
from sb3_pes.envs.spaces import check_spaces
from sb3_pes.envs.stack import EnvStack
from sb3_pes.envs.wiring import Wiring, trace_wiring
from sb3_pes.gradient.critic import Critic
from sb3_pes.gradient.harpg import Momentum
from sb3_pes.gradient.settling import Settling
from sb3_pes.gradient.shape import Reach, Shape, action_shape, parameter_shape
from sb3_pes.policy.base import DeterministicPolicy
from sb3_pes.policy.controller import Controller, Normalizer
from sb3_pes.policy.policies import LinearPolicy, MlpPolicy, RecurrentPolicy
from sb3_pes.policy.units import half_ranges, middles, typical_size
from sb3_pes.policy.white_noise import NOISES, WhiteNoise
from sb3_pes.rollout.player import Player
from sb3_pes.sigma.rules import SigmaRule
from sb3_pes.sim.mirror import Mirror
from sb3_pes.trace.passes import Refused

DEFAULT_STEP = 0.2
# For arguments that belong elsewhere, or to other algorithms.
_HINTS = {
    **dict.fromkeys(("n_steps", "batch_size", "n_delta"), "a batch is `n_episodes` whole episodes"),
    **dict.fromkeys(("ent_coef", "action_noise", "use_sde", "delta_std"), "exploration is set by `exploration` and σ"),
    **dict.fromkeys(("net_arch", "activation_fn", "with_bias", "normalize_obs", "memory"), "pass it in policy_kwargs"),
    "lr": "use `learning_rate`",
    "sigma": "its σ starts at `sigma_max` (PES) or `sigma_init` (SLPG)",
    "total_timesteps": "pass it to learn()",
}

type Policy = str | type[DeterministicPolicy]
type Env = GymEnv | str | None
type LearningRate = float | Schedule | None


def _attribute_for(name: str) -> property:
    def set_setting(model: Model, value: Any) -> None:
        model.settings = copy.replace(model.settings, **{name: value})

    return property(lambda model: getattr(model.settings, name), set_setting)


def _one_of_the_envs(venv: VecEnv) -> tuple[gym.Env, VecEnv] | None:
    """With the VecEnv. A worker's env is copied, since the workers may be gone by the time that the model is saved."""
    bottom = EnvStack(venv).bottom
    try:
        return Mirror(bottom).first_copy() if isinstance(bottom, SubprocVecEnv) else bottom.envs[0], venv
    except Refused, AttributeError:
        return None


class Model(BaseAlgorithm):
    """Arguments not listed here are SB3's own, or the fields of `settings_class`.

    :param policy: "LinearPolicy", "MlpPolicy", "RecurrentPolicy" or a `DeterministicPolicy` subclass
    :param env: a Gymnasium env, its id, or a VecEnv
    :param learning_rate: a number or a schedule. With `natural_gradient` it is the step in units of σ (0.2 by
        default); without, it is Adam's (0.01).
    :param device: where θ is kept. "auto" is the CPU, which is fastest for these policies.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "LinearPolicy": LinearPolicy,
        "MlpPolicy": MlpPolicy,
        "MultiInputPolicy": MlpPolicy,
        "RecurrentPolicy": RecurrentPolicy,
    }
    settings_class: ClassVar[type[Settings]] = Settings
    policy: DeterministicPolicy
    policy_class: Any  # a name while the model is in a file

    def __init_subclass__(cls) -> None:
        for field in dataclasses.fields(cls.settings_class):
            setattr(cls, field.name, _attribute_for(field.name))

    def __init__(
        self,
        policy: Policy,
        env: Env,
        learning_rate: LearningRate = None,
        *args: Any,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        if _init_setup_model:
            self._check_policy(policy, policy_kwargs)
        checks.known(type(self).__name__, kwargs, self.setting_names() | {"exploration"}, _HINTS)
        self.settings = self.settings_class(*args, **kwargs)
        device = "cpu" if device == "auto" else device
        # The env is attached below: BaseAlgorithm would reject unbounded actions, and Dict observations for "MlpPolicy".
        super().__init__(policy, None, 0.0, policy_kwargs, stats_window_size, tensorboard_log, verbose, device, seed=seed)
        self.learning_rate = learning_rate  # type: ignore[assignment]
        self.iteration = 0
        self._noise_seed: int | None = None
        self._policy_defaults: dict[str, object] = {}
        self._vec_statistics: VecStatistics | None = None
        self.sigma_is_default = False
        self._reach: tuple[list[float], float] | None = None  # of a default σ, once measured
        self._restraint = 1.0  # the share of that reach which the controller has lately been able to bear
        self._settling: Settling | None = None  # of a default learning rate
        self._momentum: Momentum | None = None  # HARPG's
        self._critic: Critic | None = None
        self._race: Any = None  # of several starts
        self._course = [0, 0]  # the lifetime steps at which the latest budget began and ends
        self._trained_on: tuple[gym.Env, VecEnv] | None = None  # if wrappers stand between it and the policy
        self._lifetime_steps = 0
        self._outcome: dict[str, float] = {}
        self._player: Player | None = None
        if env is not None:
            env = as_env(env, verbose)
            check_spaces(env.observation_space, env.action_space)
            env = self._wrap_env(env, verbose)
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.set_env(env)
        if _init_setup_model:
            if self.env is None:
                raise ValueError("env must be a Gymnasium env, its id or a VecEnv, got None")
            self._setup_model()
            self._record_env(self.env)
            if self.settings.backend in ("compiled", "mujoco"):
                self.player()

    @classmethod
    def _check_policy(cls, policy: object, policy_kwargs: object) -> None:
        is_class = isinstance(policy, type) and issubclass(policy, DeterministicPolicy)
        if not (is_class or (isinstance(policy, str) and policy in cls.policy_aliases)):
            names = ", ".join(map(repr, cls.policy_aliases))
            raise ValueError(f"The first argument, policy, must be {names} or a DeterministicPolicy class, got {policy!r}")
        if not isinstance(policy_kwargs or {}, dict):
            raise TypeError(f"policy_kwargs must be a dict, got {policy_kwargs!r}")

    @classmethod
    def setting_names(cls) -> set[str]:
        owners = [base for base in cls.__mro__ if issubclass(base, Model)]
        names = {name for owner in (*owners, cls.settings_class) for name in inspect.signature(owner).parameters}
        return names - {"args", "kwargs", "policy", "env", "_init_setup_model"}

    def _setup_model(self) -> None:
        # `load` writes flat attributes straight into __dict__.
        loaded = {name: vars(self).pop(name) for name in vars(self.settings) if name in vars(self)}
        self.settings = copy.replace(self.settings, **loaded)
        Normalization(self.env).restore(self._vec_statistics)
        self._setup_learning_rate()
        self.set_random_seed(checks.optional(lambda name, seed: checks.count(name, seed, minimum=0), "seed", self.seed))
        if self._noise_seed is None:
            self._noise_seed = int(np.random.randint(2**31))
        self._setup_policy()
        self._resolve_settings()
        self.sigma_rule = self._make_sigma_rule(vars(self).pop("sigma", None))
        self.sigma_rule.position = vars(self).pop("sigma_schedule_position", 0.0)
        self._connect()

    def _connect(self) -> None:
        self.policy.owner = self

    def _setup_learning_rate(self) -> None:
        if self.learning_rate is None:
            self.learning_rate = DEFAULT_STEP if self.settings.natural_gradient else 0.01
            self._settling = Settling(share=1.0, path=[], steps=0) if self.settings.natural_gradient else None
        self.learning_rate = checks.rate("learning_rate", self.learning_rate)
        self._setup_lr_schedule()

    @property
    def rescales(self) -> bool:
        """Whether the plant's units are taken care of. An explicit `normalize_obs=False` leaves everything raw."""
        return self.policy_kwargs.get("normalize_obs") is not False

    def _setup_policy(self) -> None:
        given = self.policy_class
        self.policy_class = given = self._get_policy_from_name(given) if isinstance(given, str) else given
        self._policy_defaults = self._policy_defaults or {
            "normalize_obs": Normalization(self.env).statistics is None,
            "optimizer_class": "SGD" if self.settings.natural_gradient else "Adam",
        } | ({"with_bias": True} if issubclass(given, LinearPolicy) and self.rescales else {})
        arguments = {**self._policy_defaults, **self.policy_kwargs, "exploration": self.settings.exploration}
        self.policy = self.policy_class(self.observation_space, self.action_space, **arguments).to(self.device)
        if self.rescales and not self.policy.acts(np.zeros(self.policy.n_outputs)):
            self.policy.shift_outputs(middles(self.action_space))
        self.policy.seed_noise(self._noise_seed)
        self.policy.optimizer  # noqa: B018  (bad optimiser arguments should fail now)

    def _make_sigma_rule(self, saved_sigma: object) -> SigmaRule:
        raise NotImplementedError

    def _resolve_settings(self) -> None:
        """Check them against each other and against the env. Either may have been changed since the last time."""
        self.settings = self.settings.resolved(self.policy.n_inputs)
        if self.policy.memory and Normalization(self.env).statistics:
            raise ValueError("A policy with memory keeps its own statistics: give the env's VecNormalize norm_obs=False")
        if self.policy.normalize_obs and Normalization(self.env).statistics:
            raise ValueError("The policy has normalize_obs=True and the env a VecNormalize with norm_obs=True: use one")
        if self.settings.harpg and (
            self.rescales or Normalization(self.env).statistics or isinstance(self.policy, RecurrentPolicy)
        ):
            raise ValueError("harpg=True needs policy_kwargs={'normalize_obs': False}, no VecNormalize and no RecurrentPolicy")
        self.settings.check_episodes(self.policy.n_inputs + self.noise_size + 32)

    def _keep_inputs_consistent(self) -> None:
        """θ must go on meeting the kind of observation that it was made for."""
        env_statistics = Normalization(self.env).statistics
        if self.iteration and (env_statistics is None) != (self._vec_statistics is None):
            trained, now = ("without", "one") if env_statistics else ("under", "none")
            raise ValueError(f"The model was trained {trained} a VecNormalize with norm_obs=True, but its env has {now}")
        self._vec_statistics = env_statistics

    def vec_normalize_statistics(self) -> VecStatistics | None:
        """Those of the VecNormalize that θ was trained under, if any. They are saved with the model."""
        if self._n_updates and self._vec_statistics is None:
            return None
        return Normalization(self.env).statistics or self._vec_statistics

    def deployed_controller(self) -> Controller:
        """The whole way from a raw observation to an action: the policy's, with those statistics folded in."""
        controller = self.policy.controller()
        return copy.replace(controller, normalizer=self.outer_normalizer() or controller.normalizer)

    def outer_normalizer(self) -> Normalizer | None:
        statistics = self.vec_normalize_statistics()
        return None if statistics is None else Normalizer(*coefficients(statistics, self.observation_space.shape))

    def _record_env(self, venv: VecEnv) -> None:
        self.env_record: EnvRecord = describe_env(venv)
        self._trained_on = _one_of_the_envs(venv) if self.env_record["wrappers"] else None

    def wiring(self) -> Wiring | str | None:
        """What the wrappers that θ was trained behind do now, or why that isn't known. None if there are none."""
        record, source = self.env_record, self._trained_on
        if not record["wrappers"]:
            return None
        if not source and "wiring" not in record and self.env is not None:
            with contextlib.suppress(OSError, EOFError):  # closed workers
                source = _one_of_the_envs(self.env) if describe_env(self.env)["wrappers"] == record["wrappers"] else None
        if source:
            record["wiring"] = trace_wiring(*source)
        return record.get("wiring", "the model has no such env within its reach; pass one to load()")

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the global generators, the env, and the noise of training and of `predict`."""
        super().set_random_seed(seed)
        if seed is not None:
            self.seed = self._noise_seed = seed
            if hasattr(self, "policy"):
                self.policy.seed_noise(seed)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3, but the number of envs may change."""
        venv = self._wrap_env(as_env(env), self.verbose)
        self._vec_statistics = self.vec_normalize_statistics() if self.iteration else None
        if self._trained_on:
            self.wiring()  # while the env that it was trained on is at hand
            self._trained_on = None
        n_envs, self.n_envs = getattr(self, "n_envs", 0), venv.num_envs
        try:
            super().set_env(venv, force_reset)
        except ValueError:
            self.n_envs = n_envs
            raise
        Normalization(venv).restore(self._vec_statistics)

    @property
    def sigma(self) -> float | np.ndarray:
        """The scale of the exploration noise: a number, or an array under SLPG's `sigma_per_dimension`."""
        return self.sigma_rule.value

    @sigma.setter
    def sigma(self, value: float) -> None:
        self.sigma_rule.value, self.sigma_is_default = checks.positive("sigma", value), False

    def reach(self) -> Reach | None:
        """How far a default σ goes, over its nominal value. One that the user has set is taken as it is."""
        if not (self.sigma_is_default and self.rescales):
            return None
        if self._reach is not None:
            return Reach(np.array(self._reach[0]), self._reach[1]).times(self._restraint)
        halves, size = half_ranges(self.action_space), typical_size(self.action_space)
        return Reach(np.where((halves > 0) & (halves < np.inf), halves, size) / size, 1 / size)

    def noise_shape(self, reach: Reach | None) -> Shape:
        if self.settings.exploration == "action":
            return action_shape(self.policy, reach, self.iteration)
        return parameter_shape(self.policy, reach, self.iteration)

    @property
    def white_noise(self) -> WhiteNoise:
        return NOISES[self.settings.noise]

    def spread(self, noise: np.ndarray) -> np.ndarray:
        """Rows of standard noise, as changes to θ or to the action."""
        return self.noise_shape(self.reach()).spread(self.sigma * noise) if self.iteration else self.sigma * noise

    @property
    def sigma_schedule_position(self) -> float:
        return self.sigma_rule.position

    @sigma_schedule_position.setter
    def sigma_schedule_position(self, position: float) -> None:
        self.sigma_rule.position = position

    @property
    def noise_size(self) -> int:
        """The number of dimensions that the noise has."""
        return self.policy.n_outputs if self.settings.exploration == "action" else self.policy.n_parameters

    @property
    def active_backend(self) -> str | None:
        """The back end in use: "compiled", "mujoco" or "env". None without an env."""
        return None if self.env is None else self.player().backend.name

    def player(self) -> Player:
        """What plays the episodes, brought up to date with the settings and the env."""
        if self.env is None:
            raise ValueError("The model has no env: pass one to load() or set_env()")
        if self._player is None or not self._player.serves(self.env, self.settings):
            self._player, earlier = Player(self.env, self.settings), None
        else:
            earlier = self._player.backend.name
            self._player.follow_edits()
        if self.verbose and self._player.backend.name != earlier:
            print(f"Using the {self._player.backend.name} back end: {self._player.backend.reason}")
        return self._player
