"""The Optuna search spaces of `-optimize`. The exploration and the estimator stay as the configuration has them."""

from collections.abc import Callable
from typing import Any

# A trial attribute: the scale of the σ to search, or None to leave σ as configured.
SIGMA_UNIT = "sigma_unit"
_SIGMA = {"pes": "sigma_max", "slpg": "sigma_init", "gpomdp": "sigma", "pgpe": "sigma"}


def convert_trial(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """A trial's parameters as constructor arguments."""
    arguments = dict(sampled_params)
    arguments["n_episodes"] = 2 ** arguments.pop("n_episodes_pow")
    return arguments


def sampler_for(algo: str) -> Callable[..., dict[str, Any]]:
    def sample(trial: Any, n_actions: int, n_envs: int, additional_args: dict[str, Any]) -> dict[str, Any]:
        trial.suggest_int("n_episodes_pow", 3, 7)
        trial.suggest_float("learning_rate", 0.005, 1.0, log=True)
        if unit := trial.user_attrs.get(SIGMA_UNIT, 1.0):
            trial.suggest_float(_SIGMA[algo], 0.02 * unit, 3 * unit, log=True)
            if algo == "pes":
                trial.suggest_float("sigma_exponent", 0.2, 1.5)
        if algo == "slpg":
            trial.suggest_float("sigma_learning_rate", 0.001, 0.1, log=True)
        return convert_trial(trial.params)

    return sample
