"""What all deterministic policies μ_θ share. A policy owns θ, and always holds it unperturbed."""

import contextlib
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Protocol

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.policies import BasePolicy
from torch import nn
from torch.utils._pytree import tree_map

from sb3_pes import checks
from sb3_pes.envs.spaces import is_continuous, n_outputs
from sb3_pes.errors import DivergenceError
from sb3_pes.policy.controller import Controller, DenseNetwork, Law, Normalizer, TorchNetwork, encode
from sb3_pes.policy.layout import Layout, follow, restart
from sb3_pes.policy.memory import Memory
from sb3_pes.policy.observations import feature_tensor, features_of
from sb3_pes.policy.statistics import Moments, ObservationStatistics, blend, standardizer
from sb3_pes.policy.white_noise import NOISES, WhiteNoise


class Owner(Protocol):
    """What a policy asks of the model that it is in."""

    @property
    def sigma(self) -> float | np.ndarray: ...

    @property
    def white_noise(self) -> WhiteNoise: ...

    def spread(self, noise: np.ndarray) -> np.ndarray:
        """Rows of standard noise, as changes to θ or to the action."""

    def outer_normalizer(self) -> Normalizer | None:
        """That of a VecNormalize."""


@dataclass
class _Alone:
    """Stands in for the model, in a policy that has none."""

    sigma: float | np.ndarray
    white_noise: WhiteNoise = NOISES["gaussian"]
    normalizer: Normalizer | None = None

    def spread(self, noise: np.ndarray) -> np.ndarray:
        return self.sigma * noise

    def outer_normalizer(self) -> Normalizer | None:
        return self.normalizer


def class_in(module: ModuleType, base: type, name: str, value: object) -> Any:
    """A class, given as such or by its name in `module`, which is all that YAML can hold."""
    found = getattr(module, value, None) if isinstance(value, str) else value
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{name} must be a class from {module.__name__} or the name of one, got {value!r}")
    return found


def _remembered(blank: np.ndarray, state: tuple[np.ndarray, ...] | None, episode_start: np.ndarray | None) -> np.ndarray:
    if state is None:
        return blank
    if np.shape(state) != (1, *blank.shape):
        raise ValueError(f"state must be None, or what predict last returned for {len(blank)} observations: got {state!r}")
    return state[0] if episode_start is None else np.where(np.reshape(episode_start, (-1, 1)), blank, state[0])


class DeterministicPolicy(BasePolicy):
    """The base of all policies. For one of your own, override `make_network`.

    :param clip_actions: clip Box actions to their bounds, in training, `predict` and export alike
    :param normalize_obs: standardise observations with statistics that are saved in the policy
    :param memory: "pid" for sums, differences and the last action as further inputs, or how many earlier steps to add
    :param optimizer_class: a torch optimiser or its name
    :param optimizer_kwargs: its arguments, the learning rate aside
    :param exploration: where a stochastic `predict` puts its noise; the algorithm sets this
    :param sigma: that noise's scale; the algorithm sets this
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        clip_actions: bool = True,
        normalize_obs: bool = False,
        optimizer_class: type[th.optim.Optimizer] | str = "Adam",
        optimizer_kwargs: dict[str, Any] | None = None,
        exploration: str = "action",
        sigma: float | np.ndarray = 1.0,
        memory: str | int | None = None,
        **kwargs: object,
    ) -> None:
        checks.known(type(self).__name__, kwargs, (), dict.fromkeys(("net_arch", "activation_fn"), "that is for MlpPolicy"))
        optimizer_class = class_in(th.optim, th.optim.Optimizer, "optimizer_class", optimizer_class)
        super().__init__(observation_space, action_space, optimizer_class=optimizer_class, optimizer_kwargs=optimizer_kwargs)
        if "lr" in self.optimizer_kwargs:
            raise ValueError(f"optimizer_kwargs has lr={self.optimizer_kwargs['lr']!r}: pass it as learning_rate instead")
        for method in ("forward", "_predict"):
            if getattr(type(self), method) is not getattr(DeterministicPolicy, method):
                raise TypeError(f"{type(self).__name__} overrides {method}, which training ignores: override make_network")
        self.clip_actions = checks.flag("clip_actions", clip_actions)
        self.normalize_obs = checks.flag("normalize_obs", normalize_obs)
        self.exploration = exploration
        self.owner: Owner = _Alone(sigma)
        self.memory = checks.optional(Memory.check, "memory", memory)
        self._memory = self._make_memory(spaces.flatdim(observation_space))
        self.n_inputs = spaces.flatdim(observation_space) if self._memory is None else self._memory.n_features
        self.n_outputs = n_outputs(action_space)
        self.network = self.make_network(self.n_inputs, self.n_outputs).double().eval()
        self.statistics = ObservationStatistics(self.n_inputs) if normalize_obs else None
        self._evaluator, self.layout = DenseNetwork.describe(self.network) or TorchNetwork(self.network), Layout(self.network)
        self.trainable, self.n_parameters = self.layout.trainable, self.layout.size
        self._bounds: tuple[np.ndarray, np.ndarray] | None = None
        if isinstance(action_space, spaces.Box) and (self.clip_actions or not is_continuous(action_space)):
            self._bounds = action_space.low.ravel().astype(np.float64), action_space.high.ravel().astype(np.float64)
        self._parameter_noise = np.zeros((0, 0))
        self.seed_noise(None)

    def _make_memory(self, n_observations: int) -> Memory | None:
        if self.memory is None:
            return None
        return Memory(n_observations, self.action_space, 1 if self.memory == "pid" else int(self.memory), self.memory == "pid")

    @abstractmethod
    def make_network(self, n_inputs: int, n_outputs: int) -> nn.Module:
        """A stateless module from (batch, n_inputs) to (batch, n_outputs)."""

    @property
    def sigma(self) -> float | np.ndarray:
        return self.owner.sigma

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a policy leaves its model behind."""
        alone = _Alone(self.sigma, self.owner.white_noise)
        with contextlib.suppress(ValueError):  # statistics that can't be folded in
            alone.normalizer = self.owner.outer_normalizer()
        return super().__getstate__() | {"owner": alone}

    @cached_property
    def optimizer(self) -> th.optim.Optimizer:  # type: ignore[override]
        return self.optimizer_class(self.trainable, **self.optimizer_kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "observation_space action_space clip_actions normalize_obs optimizer_class optimizer_kwargs exploration sigma"
        return {name: getattr(self, name) for name in [*names.split(), "memory"]}

    def set_training_mode(self, mode: bool) -> None:
        """The network always evaluates: dropout or batch statistics would make μ_θ random."""

    def parameters_to_vector(self) -> np.ndarray:
        """A float64 copy of θ."""
        return np.concatenate([parameter.numpy(force=True).ravel() for parameter in self.trainable])

    def load_from_vector(self, vector: np.ndarray) -> None:
        vector = np.array(vector, dtype=np.float64).ravel()
        if len(vector) != self.n_parameters:
            raise ValueError(f"θ has {self.n_parameters} entries, got {len(vector)}")
        for parameter, values in zip(self.trainable, self.layout.split(vector), strict=True):
            parameter.data.copy_(values)

    def ascend(self, direction: np.ndarray, learning_rate: float) -> None:
        """One step of the optimiser, which is undone if it leaves θ not finite."""
        theta = self.parameters_to_vector()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        if self.optimizer_class is th.optim.SGD and not self.optimizer_kwargs:
            self.load_from_vector(theta + learning_rate * direction)  # torch's bookkeeping would cost more than a small batch
        else:
            for parameter, values in zip(self.trainable, self.layout.split(-direction), strict=True):
                parameter.grad = values
            self.optimizer.step()
        if not np.isfinite(self.parameters_to_vector()).all():
            self.load_from_vector(theta)
            raise DivergenceError(f"The update made θ NaN or infinite at learning_rate={learning_rate}.")

    def controller(self) -> Controller:
        """The policy as it is now, in NumPy."""
        normalizer = None if self.statistics is None else self.statistics.normalizer()
        return Controller(self.observation_space, self.action_space, normalizer, self._evaluator, self._bounds, self._memory)

    def shift_outputs(self, shift: np.ndarray) -> None:
        """Add to the network's last constant term, if it has one."""
        if (last := self.layout.last(theta := self.parameters_to_vector())) and last[1] is not None:
            last[1][:] += shift
            self.load_from_vector(theta)

    def acts(self, idle: np.ndarray) -> bool:
        """Whether μ_θ is anything but the constant `idle`."""
        probes = np.random.default_rng(0).standard_normal((4, self.n_inputs))
        return bool((self.controller().law(self.parameters_to_vector()).network(probes) != idle).any())

    def informative_features(self) -> np.ndarray:
        """Whether each input has been seen to say something that a constant term doesn't."""
        if self.statistics is None:
            return np.ones(self.n_inputs, bool)
        seen = self.statistics.seen()
        is_informative = seen.varies if self.layout.can_centre else seen.varies | (seen.mean != 0)
        return is_informative if self._memory is None else is_informative & self._memory.useful_features(seen.mean, seen.var)

    def typical_outputs(self) -> np.ndarray:
        """Before clipping, for a hundred observations like the recent ones."""
        return self.controller().law(self.parameters_to_vector()).network(self.typical_inputs(np.random.default_rng(0), 100))

    def typical_inputs(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """What the network gets for observations like the recent ones."""
        noise = rng.standard_normal((n, self.n_inputs))
        if self.statistics is None:
            return noise
        seen = self.statistics.seen()
        return self.statistics.normalizer()(seen.mean + np.sqrt(seen.var) * noise)

    def update_statistics(self, observations: Moments) -> None:
        """Take in a batch's observations. The first layer is rewritten to match, so the controller stays what it is."""
        if self.statistics is None:
            return
        seen, before, theta = self.statistics.seen(), self.statistics.normalizer(), self.parameters_to_vector()
        moments, first = blend(seen, observations), self.layout.first(theta)
        if self._memory is not None:  # hidden units are fed back as they are
            moments.mean[self._memory.columns.hidden], moments.var[self._memory.columns.hidden] = 0, 1
        if first is None:
            self.statistics.set(moments, before)
            return
        self.statistics.set(moments, after := standardizer(moments, None if self.layout.can_centre else before.mean))
        if seen.n == 0 and self.layout.is_blank(theta):
            restart(first, moments.varies & self.informative_features())
            self.load_from_vector(theta)
        else:
            self.follow_normalizer(before, after)

    def follow_normalizer(self, before: Normalizer, after: Normalizer) -> None:
        """Keep the controller what it is, while its inputs change from `before`'s to `after`'s."""
        if (first := self.layout.first(theta := self.parameters_to_vector())) and not self.layout.is_blank(theta):
            follow(first, before, after)
            self.load_from_vector(theta)

    def _linear_layer(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, np.ndarray]:
        """The weight and the bias as views of `theta`, and the centre and the scale of their inputs."""
        if not (isinstance(self._evaluator, DenseNetwork) and self._evaluator.is_linear):
            raise ValueError(f"Only a linear policy has gains, and this {type(self).__name__} is not one")
        normalizer = self.owner.outer_normalizer() or self.controller().normalizer
        centre, scale, _ = normalizer or (np.zeros(self.n_inputs), np.ones(self.n_inputs), None)
        [(weight, bias, _)] = self._evaluator.unpack(theta)
        return weight, bias, centre, scale

    def _features_from_inputs(self) -> np.ndarray:
        return np.eye(self.n_inputs) if self._memory is None else self._memory.features_from_inputs()

    def gains(self) -> tuple[np.ndarray, np.ndarray]:
        """K and b of a linear policy, where action = K @ observation + b in the env's own units, before clipping.

        With `memory="pid"`, K's columns are for the observations, their sums, their differences and the last action.
        With `memory=k`, they are for the observations, the k before them and the last k actions, each newest first.
        """
        weight, bias, centre, scale = self._linear_layer(self.parameters_to_vector())
        gains = weight * scale
        return gains @ self._features_from_inputs(), (0.0 if bias is None else bias) - gains @ centre

    def set_gains(self, K: ArrayLike, b: ArrayLike | None = None) -> None:
        """Make a linear policy action = K @ observation + b, in the env's own units. Without `b`, that is zero."""
        weight, bias, centre, scale = self._linear_layer(theta := self.parameters_to_vector())
        gains, offsets = np.array(K, float), np.zeros(self.n_outputs) if b is None else np.array(b, float).ravel()
        gains = gains.reshape(weight.shape) if gains.ndim < 2 and gains.size == weight.size and 1 in weight.shape else gains
        if gains.shape != weight.shape or offsets.shape != (self.n_outputs,):
            shapes = f"K must have shape {weight.shape} and b ({self.n_outputs},), got {gains.shape} and {offsets.shape}"
            earlier = "their sums, their differences" if self.memory == "pid" else f"the {self.memory} before them"
            raise ValueError(
                shapes + f". K's columns are for the observations, {earlier}, and then the actions" * bool(self.memory)
            )
        if not (np.isfinite(gains).all() and np.isfinite(offsets).all()):
            raise ValueError("K and b must be finite")
        gains = np.linalg.solve(self._features_from_inputs().T, gains.T).T
        if bias is not None:
            bias[:] = offsets + gains @ centre
        elif not np.allclose(offsets, -gains @ centre, rtol=1e-9, atol=0):
            raise ValueError("This policy has no constant term for b: pass policy_kwargs={'with_bias': True}")
        weight[:] = gains / scale
        self.load_from_vector(theta)

    def seed_noise(self, seed: int | None) -> None:
        """Seed the noise of stochastic predictions, which is apart from training's."""
        self._rng = np.random.default_rng(seed)

    def _noise_on_theta(self, shape: tuple[int, int], episode_start: np.ndarray | None) -> np.ndarray:
        if episode_start is None or self._parameter_noise.shape != shape:
            self._parameter_noise = self.owner.white_noise.draw(self._rng, shape)
        elif (starting := np.flatnonzero(episode_start)).size:
            self._parameter_noise[starting] = self.owner.white_noise.draw(self._rng, (len(starting), shape[1]))
        return self._parameter_noise

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The action for one observation or a batch; with `deterministic=True`, μ_θ itself.

        A policy with memory returns it as the state to pass next. It starts afresh with `state=None`, and where
        `episode_start` is true. Parameter noise is redrawn there too, and at every call without `episode_start`.
        """
        (features, is_batch), noise = features_of(self.observation_space, observation), None
        controller, theta = self.controller(), self.parameters_to_vector()
        if not deterministic and self.exploration == "parameter":
            theta = theta + self.owner.spread(self._noise_on_theta((len(features), len(theta)), episode_start))
        elif not deterministic:
            noise = self.owner.spread(self.owner.white_noise.draw(self._rng, (len(features), self.n_outputs)))
        remembered = _remembered(controller.blank_state(len(features)), state, episode_start) if self._memory else None
        _, _, outputs, remembered = controller.law(theta).decide(features, remembered, noise)
        if not is_continuous(self.action_space) and (np.isnan(features).any() or np.isnan(outputs).any()):
            raise ValueError("The observation holds a NaN or an infinity, for which no discrete action is right")
        actions = encode(self.action_space, outputs)
        return (actions if is_batch else actions.squeeze(axis=0)), (state if remembered is None else (remembered,))

    def forward(self, obs: Any, deterministic: bool = True) -> th.Tensor:
        """`predict` from a batch of tensors to a tensor. The deterministic form traces, for ONNX or TorchScript."""
        if self._memory is not None:
            raise TypeError("A policy with memory needs its state: call predict, or write it to a file with sb3_pes.export")
        if not deterministic:
            arrays = tree_map(lambda part: part.numpy(force=True), obs)
            return th.as_tensor(self.predict(arrays)[0], device=self.device)
        # The statistics are read from their buffer, so that a trace keeps them as parameters.
        normalizer = None if self.statistics is None else Normalizer(*self.statistics.coefficients.unbind())
        law = Law(
            normalizer, [self.network], self._bounds and tree_map(partial(th.as_tensor, device=self.device), self._bounds)
        )
        return encode(self.action_space, law.decide(feature_tensor(self.observation_space, obs)).outputs)

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        return self(observation, deterministic)
