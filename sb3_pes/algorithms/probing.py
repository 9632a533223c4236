"""Batches that are played only to fit a default σ to the plant and to the controller."""

import functools
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_pes.algorithms.model import Model
from sb3_pes.errors import DivergenceError
from sb3_pes.gradient.shape import Reach, Shape
from sb3_pes.policy.units import half_ranges, middles
from sb3_pes.rollout.batch import Batch
from sb3_pes.sigma import measuring

_RETURN_OF_A_DIVERGENCE = -1e100
# The share of the return that noise may cost in the last phases.
_FINAL_COST = 0.1


class Probes:
    """:param play: plays a batch with noise of this shape, always from the same resets"""

    def __init__(self, model: Model, reach: Reach, play: Callable[[Shape], Batch]) -> None:
        self._model, self._reach, self._play = model, reach, play
        self._is_unbounded = np.isinf(half_ranges(model.action_space))
        self._batches: dict[float, Batch] = {}
        self.quiet = play(model.noise_shape(reach).times(0.0))
        self.played = [self.quiet]
        policy = model.policy
        self.is_warm = policy.acts(middles(model.action_space)) and policy.acts(np.zeros(policy.n_outputs))

    def _returns(self, scaled: Callable[[float], Reach], factor: float) -> np.ndarray:
        try:
            self._batches[factor] = self._play(self._model.noise_shape(scaled(factor)))
        except DivergenceError:
            return np.full(len(self.quiet.returns), _RETURN_OF_A_DIVERGENCE)
        self.played.append(self._batches[factor])
        return self._batches[factor].returns

    def first_reach(self) -> Reach:
        """It also gives the policy its first statistics."""
        model, reach, quiet = self._model, self._reach, self.quiet.returns
        if self.is_warm:
            model.policy.update_statistics(self.quiet.observations)
            ceiling = np.inf if self._is_unbounded.all() else 1.0
            return reach.times(
                measuring.for_a_working_controller(functools.partial(self._returns, reach.times), quiet, 0.1, ceiling)
            )

        # Without statistics, noise on θ moves only the constant term. What that stirs up gives the first ones.
        resized, is_box = functools.partial(reach.resized, self._is_unbounded), isinstance(model.action_space, spaces.Box)
        play = functools.partial(self._returns, resized)
        if is_box:
            factor = measuring.for_an_idle_controller(play, quiet, self._is_unbounded.any())
        else:  # a discrete action is the same at any size of the outputs
            play(factor := 1.0)
        model.policy.update_statistics(self._batches.get(factor, self.quiet).observations)
        resized = functools.partial(resized(factor).resized, self._is_unbounded)
        if is_box and model.settings.exploration == "parameter":
            return resized(measuring.so_that_it_helps(functools.partial(self._returns, resized), quiet))
        return resized(1.0)

    def final_reach(self) -> Reach:
        """No more than the controller that has been learned can bear, so that its last steps are fine ones."""
        play = functools.partial(self._returns, self._reach.times)
        return self._reach.times(measuring.for_a_working_controller(play, self.quiet.returns, 1.0, 1.0, _FINAL_COST))
