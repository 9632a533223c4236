"""What `-i` goes on with."""

import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.zoo.config import read_saved


def earlier_settings(read: Callable[..., Any], manager: Any) -> dict[str, Any]:
    """The configuration of the model's run, or else nothing but a budget."""
    path = Path(manager.trained_agent).parent / manager.env_name / "config.yml"
    if path.is_file():
        print(f"Loading hyperparameters from: {path}")
        return dict(read_saved(path))
    with contextlib.redirect_stdout(None):
        return {"n_timesteps": read(manager)[0]["n_timesteps"]}


def _name(value: object) -> object:
    return list(value) if isinstance(value, tuple) else getattr(value, "__name__", value)


def saved_policy(manager: Any, settings: dict[str, Any]) -> str:
    """The name of the model's policy. The zoo would ignore `settings` that ask for another, and record them."""
    zoo = sys.modules[type(manager).__module__]
    policy = zoo.ALGOS[manager.algo].load(manager.trained_agent, learning_rate=0).policy
    name, options = type(policy).__name__, settings.get("policy_kwargs") or {}
    options = eval(options, vars(zoo)) if isinstance(options, str) else options  # as the zoo reads its own files
    asked = settings.get("policy", name)
    changes = (
        []
        if EpisodicPolicyGradient.policy_aliases.get(asked) is type(policy) or _name(asked) == name
        else [("policy", name, asked)]
    )
    changes += [(key, getattr(policy, key, value), value) for key, value in options.items()]
    for key, saved, wanted in changes:
        if wanted is not None and _name(saved) != _name(wanted):
            raise ValueError(
                f"-i can't change the policy: {manager.trained_agent} has {key}={_name(saved)!r}, not {_name(wanted)!r}. "
                "Leave that setting out, or start a new run."
            )
    return name


class CountOn(BaseCallback):
    """Logs are written at steps that count on from the earlier runs, while the budget and its schedules start anew."""

    model: EpisodicPolicyGradient
    needs_every_step = False

    def _on_training_start(self) -> None:
        def dump_later(dump: Callable[[int], None], earlier: int, step: int = 0) -> None:
            dump(earlier + step)

        vars(self.logger)["dump"] = functools.partial(dump_later, self.logger.dump, self.model._lifetime_steps)

    def _on_step(self) -> bool:
        return True
