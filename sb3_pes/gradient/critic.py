"""GAE(λ) (Schulman et al., 2016) on a value network that goes on learning from batch to batch."""

import functools
from typing import NamedTuple, TypedDict

import numpy as np

from sb3_pes.gradient import backprop
from sb3_pes.gradient.estimators import discounted_sums
from sb3_pes.policy.controller import DenseNetwork, Layer
from sb3_pes.policy.statistics import Moments, blend, standardizer
from sb3_pes.threads import blas_threads

_WIDTH = 64
# In standard deviations. One runaway episode must not overflow Adam's moments.
_INPUT_LIMIT, _ERROR_LIMIT = 5, 100
_STATISTICS_SAMPLES = 1000
# A fit is about one pass over the batch, within these numbers of Adam's steps.
_MINIBATCH, _LEAST_STEPS, _MOST_STEPS = 256, 16, 64
_RATE, _FIRST_DECAY, _SECOND_DECAY = 2e-3, 0.9, 0.999
# A new critic is fitted to its first batch so many times before it is asked.
_FIRST_FITS = 16


class Critic(TypedDict):
    """Plain data, since it is saved with the model. The network's inputs and outputs are standardised."""

    theta: np.ndarray  # in float32, which is ample for a fit
    first_moment: np.ndarray  # Adam's
    second_moment: np.ndarray
    steps: int
    inputs: tuple  # their `Moments`
    values: tuple


class Transitions(NamedTuple):
    """Per-step arrays have axes (step, episode, ...)."""

    rewards: np.ndarray
    inputs: np.ndarray
    alive: np.ndarray
    last_inputs: np.ndarray  # of each episode, after its last step; NaN after a termination


@functools.cache
def _network(n_inputs: int) -> DenseNetwork:
    hidden = Layer(n_inputs, _WIDTH, True, "relu"), Layer(_WIDTH, _WIDTH, True, "relu")
    return DenseNetwork((*hidden, Layer(_WIDTH, 1, True, "identity")))


def _moments(rows: np.ndarray) -> Moments:
    # At random, since a stride could pick the same few episodes.
    typical = rows[np.random.default_rng(0).permutation(len(rows))[:_STATISTICS_SAMPLES]]
    return Moments(typical.mean(axis=0), typical.var(axis=0), len(rows))


def _level_and_size(moments: tuple) -> tuple[np.ndarray, np.ndarray]:
    known = Moments(*moments)
    return known.mean, 1 / standardizer(known, known.mean).scale


def _standardised(moments: tuple, rows: np.ndarray) -> np.ndarray:
    """Straight into float32: a `Normalizer` would make two more copies of a large batch."""
    level, size = _level_and_size(moments)
    centred = rows - level
    return np.multiply(centred, 1 / size, out=np.empty(rows.shape, np.float32))


def _new_critic(states: np.ndarray, returns: np.ndarray) -> Critic:
    """One that gives every state the mean of the `returns`."""
    network, rng = _network(states.shape[1]), np.random.default_rng(0)
    theta = np.zeros(sum(layer.n_parameters for layer in network.layers), np.float32)
    for weight, bias, _ in network.unpack(theta)[:-1]:
        assert bias is not None
        bound = weight.shape[1] ** -0.5
        weight[:], bias[:] = rng.uniform(-bound, bound, weight.shape), rng.uniform(-bound, bound, bias.shape)
    zeros, inputs, values = np.zeros_like(theta), tuple(_moments(states)), tuple(_moments(returns[:, None]))
    return Critic(theta=theta, first_moment=zeros, second_moment=zeros, steps=0, inputs=inputs, values=values)


def _values(critic: Critic, x: np.ndarray) -> np.ndarray:
    level, size = _level_and_size(critic["values"])
    return level + size * backprop.forward(_network(x.shape[1]).unpack(critic["theta"]), x)[-1][:, 0]


def _fitted(critic: Critic, x: np.ndarray, targets: np.ndarray) -> Critic:
    """After some of Adam's steps on the squared error."""
    theta, first, second = critic["theta"].copy(), critic["first_moment"], critic["second_moment"]
    layers = _network(x.shape[1]).unpack(theta)

    # The last layer makes up for the targets' new scale, so that the values stay (van Hasselt et al., 2016).
    values = tuple(blend(Moments(*critic["values"]), _moments(targets[:, None])))
    (old_level, old_size), (level, size) = _level_and_size(critic["values"]), _level_and_size(values)
    theta[-_WIDTH - 1 :] *= old_size / size
    theta[-1:] += (old_level - level) / size
    wanted = _standardised(values, targets[:, None])

    steps, n_steps = critic["steps"], min(max(len(targets) // _MINIBATCH, _LEAST_STEPS), _MOST_STEPS)
    for rows in np.random.default_rng(steps).integers(len(targets), size=(n_steps, _MINIBATCH)):
        outputs = backprop.forward(layers, x[rows])
        errors = (outputs[-1] - wanted[rows]).clip(-_ERROR_LIMIT, _ERROR_LIMIT) / _MINIBATCH
        gradient = backprop.gradient(layers, outputs, backprop.backward(layers, outputs, errors))
        steps += 1
        first = _FIRST_DECAY * first + (1 - _FIRST_DECAY) * gradient
        second = _SECOND_DECAY * second + (1 - _SECOND_DECAY) * gradient * gradient
        rate = _RATE * (1 - _SECOND_DECAY**steps) ** 0.5 / (1 - _FIRST_DECAY**steps)
        theta -= rate * first / (np.sqrt(second) + 1e-8)
    # A dead unit's moments would decay into subnormal numbers, which are slow.
    first, second = first * (np.abs(first) > 1e-20), second * (second > 1e-30)
    return Critic(theta=theta, first_moment=first, second_moment=second, steps=steps, inputs=critic["inputs"], values=values)


def generalised_advantages(
    critic: Critic | None, batch: Transitions, gamma: float, gae_lambda: float
) -> tuple[np.ndarray, Critic]:
    """A_t = Σ_l (γλ)^l δ_{t+l}, where δ_t = r_t + γ V(s_{t+1}) − V(s_t); and the critic after it has learned from them.

    With γ < 1 the task goes on after a truncation, so the value of `last_inputs` counts. With γ = 1 it is over there.
    """
    rewards, inputs, alive, last_inputs = batch
    (n_steps, n_episodes), lengths = alive.shape, alive.sum(axis=0)
    going_on = np.flatnonzero(np.isfinite(last_inputs).all(axis=1) & (gamma < 1))
    played = np.flatnonzero(alive)
    places = np.concatenate([played, lengths[going_on] * n_episodes + going_on])  # among the values, flattened
    seen = np.concatenate([inputs.reshape(alive.size, -1)[played], last_inputs[going_on]])
    # The time matters near the end of a task. A last state borrows the last step's, since nothing is learned about later ones.
    states = np.column_stack([seen, np.concatenate([played // n_episodes, lengths[going_on] - 1])])

    n_fits = 1 if critic else 1 + _FIRST_FITS
    if critic is None:
        critic = _new_critic(states, discounted_sums(rewards, gamma).ravel()[played])
    else:
        critic = critic | {"inputs": tuple(blend(Moments(*critic["inputs"]), _moments(states)))}
    x = _standardised(critic["inputs"], states).clip(-_INPUT_LIMIT, _INPUT_LIMIT)

    # Asked before it learns from the batch: otherwise it would take the luck of a few episodes for their states' worth.
    values = np.zeros((n_steps + 1, n_episodes))
    with blas_threads(1):  # on a busy machine, so many small products would each wait for the other threads
        for _ in range(n_fits):
            values.flat[places] = _values(critic, x)
            advantages = discounted_sums((rewards + gamma * values[1:] - values[:-1]) * alive, gamma * gae_lambda)
            critic = _fitted(critic, x, (advantages + values[:-1]).ravel()[played])
    return (advantages - advantages.sum() / len(played)) * alive, critic
