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
# A shorter run, in iterations, can't spare the batches to measure again for its last phases.
_LONG_RUN = 200
# Shares of the return that noise may cost: in the last phases, and in the end for a regulator.
_FINAL_COST, _LEAST_COST = 0.1, 0.003
_STRONGEST_CUT = 0.2


def _is_final(model: Model) -> bool:
    return model.sigma_rule.enters_last_phases and model.iteration >= _LONG_RUN


def _may_regulate(model: Model) -> bool:
    """A network that has learned a manoeuvre needs its noise, to keep clear of the edge beyond which that fails."""
    return model._outcome.get("first_return", 0) < 0 and model.policy.controller().network.is_linear


def is_due(model: Model) -> bool:
    """Whether to measure again: before the last phases, and at iterations 16, 32, 64 … of what may be a regulator."""
    if model.iteration >= 16 and model.iteration.bit_count() == 1:
        return bool(model._outcome.get("is_warm")) or _may_regulate(model)
    return _is_final(model)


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

    def _free_saturated_outputs(self) -> None:
        """A network whose outputs all lie beyond the bounds is moved up to them: it acts the same, and noise can show."""
        if (bounds := self._model.policy.controller().bounds) is not None:
            outputs = self._model.policy.typical_outputs()
            shift = np.maximum(bounds[0] - outputs.max(axis=0), 0) + np.minimum(bounds[1] - outputs.min(axis=0), 0)
            if shift.all():
                self._model.policy.shift_outputs(shift)

    def first_reach(self) -> Reach:
        """It also gives the policy its first statistics."""
        model, reach, quiet = self._model, self._reach, self.quiet.returns
        if self.is_warm:
            model.policy.update_statistics(self.quiet.observations)
            self._free_saturated_outputs()
            ceiling = np.inf if self._is_unbounded.all() else 1.0
            return reach.times(
                measuring.for_a_working_controller(functools.partial(self._returns, reach.times), quiet, 0.1, ceiling)
            )

        # Without statistics, noise on θ moves only the constant term. What that stirs up gives the first ones.
        resized, is_box = functools.partial(reach.resized, self._is_unbounded), isinstance(model.action_space, spaces.Box)
        play = functools.partial(self._returns, resized)
        if is_box:
            factor = measuring.for_an_idle_controller(play, quiet, bool(self._is_unbounded.any()))
        else:  # a discrete action is the same at any size of the outputs
            play(factor := 1.0)
        model.policy.update_statistics(self._batches.get(factor, self.quiet).observations)
        resized = functools.partial(resized(factor).resized, self._is_unbounded)
        if is_box and model.settings.exploration == "parameter":
            return resized(measuring.so_that_it_helps(functools.partial(self._returns, resized), quiet))
        return resized(1.0)

    def bearable_factor(self, ceiling: float) -> float:
        """A factor on the present noise.

        A regulator that works may bear less and less. It would otherwise grow its gains to drown out the noise.
        """
        model, quiet = self._model, self.quiet.returns
        if model._outcome.get("is_warm") or (_may_regulate(model) and 0 > quiet.mean() > model._outcome["first_return"] / 5):
            cost = float(np.clip((32 / model.iteration) ** 1.5, _LEAST_COST, _FINAL_COST if _is_final(model) else 1))
        elif _is_final(model):
            cost, ceiling = _FINAL_COST, 1.0
        else:
            return 1.0
        play = functools.partial(self._returns, self._reach.times)
        return measuring.for_a_working_controller(play, quiet, 1.0, ceiling, cost, _STRONGEST_CUT)
