"""Whether a model has learned, over all its calls of `learn`, and if not, the likely cause."""

import numpy as np
from gymnasium import spaces

from sb3_pes.algorithms.model import Model
from sb3_pes.rollout.batch import Batch

type Outcome = dict[str, float]

_FEW_ITERATIONS = 200
_RECENT_WEIGHT = 0.3


def of_the_start(batch: Batch) -> Outcome:
    returns, length = batch.returns, float(batch.lengths.mean())
    error = float(returns.std() / np.sqrt(len(returns)))
    return {"first_return": float(returns.mean()), "first_error": error, "first_length": length}


def note(outcome: Outcome, batch: Batch) -> None:
    if not outcome:
        outcome |= of_the_start(batch)
    returns = batch.returns.tolist()
    for name, value in (("return", sum(returns) / len(returns)), ("length", batch.observations.n / len(returns))):
        outcome[name] = outcome.get(name, value) + _RECENT_WEIGHT * (value - outcome.get(name, value))
    outcome["has_varied"] = outcome.get("has_varied", False) or min(returns) != max(returns)


def _stuck_actions(model: Model) -> list[int]:
    """Those that stay at one bound for nearly all observations like the recent ones."""
    if not isinstance(space := model.action_space, spaces.Box):
        return []
    outputs = model.policy.typical_outputs()
    shares = np.maximum((outputs <= space.low.ravel()).mean(axis=0), (outputs >= space.high.ravel()).mean(axis=0))
    return np.flatnonzero(shares > 0.95).tolist()


def diagnose(outcome: Outcome, model: Model) -> str | None:
    """One short message, or None for a run that has learned."""
    if "return" not in outcome or outcome.get("has_warned") or model.learning_rate == 0:
        return None
    first, last, length = outcome["first_return"], outcome["return"], outcome["length"]
    is_worse_per_step = last / length < 1.01 * first / outcome["first_length"] < 0
    if (
        last < 0
        and length < outcome["first_length"] / 3
        and (length < 3 or (length < outcome["first_length"] / 8 and is_worse_per_step))
    ):
        return (
            f"Episodes now end after {length:.3g} steps, where they lasted {outcome['first_length']:.3g}: with negative "
            "rewards, ending at once pays. Unless that is the goal, add a penalty for ending or a reward for each step."
        )
    if last > first + 1e-9 * abs(first) or (
        outcome.get("is_warm") and last > first - 0.1 * abs(first) - 3 * outcome["first_error"]
    ):
        return None
    if not outcome["has_varied"]:
        cause = "every episode had the same return. Give a reward that shows progress, or raise σ"
    elif stuck := _stuck_actions(model):
        cause = f"actions {stuck} are stuck at a bound. Check the reward's sign and the action space, or lower σ"
    elif model.iteration < _FEW_ITERATIONS:
        cause = f"the budget was too small, with only {model.iteration} updates. Raise total_timesteps"
    else:
        cause = "the budget may be too small, or the policy too simple. Raise total_timesteps or n_episodes, or try a network"
        cause += " or parameter noise" if model.settings.exploration == "action" else ""
    return f"Training has not improved the return ({first:.4g} at first, {last:.4g} now): {cause}."
