"""A verdict on a controller, from episodes on the real env that share their resets."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_pes import checks
from sb3_pes.algorithms.loop import EpisodicPolicyGradient, check_model
from sb3_pes.deploy.baseline import Baseline, as_controller
from sb3_pes.deploy.report import DeploymentReport, Interval, SweepPoint
from sb3_pes.deploy.sweep import varying
from sb3_pes.envs.making import as_env
from sb3_pes.envs.record import describe_env
from sb3_pes.gradient.noise import EXPLORATIONS
from sb3_pes.policy.controller import Controller
from sb3_pes.rollout.batch import Batch, Plan
from sb3_pes.rollout.player import Player

# In a sweep, the share of its successes that a controller must keep; or else, of its return that it may lose.
_KEPT_SUCCESSES, _LOST_RETURN = 0.9, 0.5


def paired_plans(model: EpisodicPolicyGradient, controller: Controller, n_episodes: int, seed: list[int]) -> tuple[Plan, Plan]:
    """The same resets, played without noise and with the model's."""
    theta, noise = model.policy.parameters_to_vector(), model.noise_shape(model.reach()).times(model.sigma)
    explorer = EXPLORATIONS[model.settings.exploration](replace(model.settings, n_episodes=n_episodes, mirrored=False))
    noisy = explorer.plan(controller, theta, noise, np.random.default_rng([*seed, 1]), turn=0)
    clean = Plan(controller, theta, n_episodes, n_episodes, model.settings.gamma, np.random.default_rng(seed), turn=0)
    return clean, replace(noisy, rng=np.random.default_rng(seed))


def _success_rate(batch: Batch) -> float | None:
    """An episode that doesn't say counts as a failure, unless none does."""
    return None if np.isnan(batch.successes).all() else float(np.nan_to_num(batch.successes).mean())


class _Trial:
    """Each call of `play` meets the same resets."""

    def __init__(
        self, model: EpisodicPolicyGradient, venv: VecEnv, n_episodes: int, seed: int, baseline: Baseline | None
    ) -> None:
        self._model, self._venv, self._n_episodes, self._seed = model, venv, n_episodes, seed
        # An outermost VecNormalize is bypassed in favour of the model's own statistics; a deeper one can't be.
        if self._player().stack.inner.statistics is None:
            controller = model.deployed_controller()
        elif model.vec_normalize_statistics() is None:
            raise ValueError("env has a VecNormalize with norm_obs=True, but the model was trained on raw observations")
        else:
            controller = model.policy.controller()
        clean, self.noisy = paired_plans(model, controller, n_episodes, [seed])
        self.plans = {"model": clean}
        if baseline is not None:
            other, theta = as_controller(baseline, controller)
            self.plans["baseline"] = replace(clean, controller=other, theta=theta)

    def _player(self) -> Player:
        return Player(self._venv, replace(self._model.settings, n_episodes=self._n_episodes, backend="env", ray_workers=0))

    def play(self, plan: Plan) -> Batch:
        return self._player().play(replace(plan, rng=np.random.default_rng([self._seed])))

    def play_baseline(self) -> Batch | None:
        return self.play(self.plans["baseline"]) if "baseline" in self.plans else None

    def first_episode(self, plan: Plan) -> dict[str, np.ndarray]:
        steps: list[tuple[np.ndarray, ...]] = []
        self.play(replace(plan, n_episodes=1, n_groups=1, watch=lambda *signals: steps.append(signals)))
        observations, actions = (np.reshape(each, (len(steps), -1)) for each in zip(*steps, strict=True))
        return {"observation": observations, "action": actions}

    def sweep(self, name: str, values: Iterable[object], nominal: Batch) -> Iterator[SweepPoint]:
        usual_return, usual_rate, has_effect = float(nominal.returns.mean()), _success_rate(nominal), False
        for value in values:
            with varying(self._venv, name, value):
                batch, other = self.play(self.plans["model"]), self.play_baseline()
            returns, rate = Interval.of(batch.returns), _success_rate(batch)
            if usual_rate is not None:
                works = bool(rate and rate >= _KEPT_SUCCESSES * usual_rate)
            else:
                works = returns.mean >= usual_return - _LOST_RETURN * abs(usual_return)
            has_effect |= (
                not np.array_equal(batch.observations.mean, nominal.observations.mean) or returns.mean != usual_return
            )
            shown = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            yield SweepPoint(name, shown, returns, rate, works, Interval.of(other.returns) if other else None)
        if not has_effect:
            warnings.warn(f"No value of {name} in the sweep changed anything: does the env's step read it?", stacklevel=3)


def _gains(model: EpisodicPolicyGradient) -> dict[str, list] | None:
    try:
        gains, offsets = model.policy.gains()
    except ValueError:
        return None
    return {"K": gains.tolist(), "b": offsets.tolist()}


def _warn_of_wrappers(model: EpisodicPolicyGradient, venv: VecEnv, baseline: Baseline | None) -> None:
    wrappers = describe_env(venv)["wrappers"]
    if missing := [name for name in model.env_record["wrappers"] if name not in wrappers]:
        warnings.warn(f"The model was trained behind {', '.join(missing)}, which this env lacks.", stacklevel=3)
    if wrappers and callable(baseline):
        behind = f"The baseline is played behind {', '.join(wrappers)}, as the model is"
        warnings.warn(f"{behind}: it must take and give the wrapped env's signals, not the raw ones.", stacklevel=3)


def _checked_sweep(sweep: object) -> dict[str, list[object]]:
    try:
        return {name.strip(): list(values) for name, values in ({} if sweep is None else sweep).items()}  # type: ignore[attr-defined]
    except AttributeError, TypeError:
        raise ValueError(f"sweep must map a name to its values, such as {{'mass': [1, 2]}}, got {sweep!r}") from None


def evaluate_deployment(
    model: EpisodicPolicyGradient,
    env: GymEnv | str,
    n_episodes: int = 100,
    seed: int = 0,
    baseline: Baseline | None = None,
    picture: str | Path | None = None,
    sweep: Mapping[str, Iterable[object]] | None = None,
) -> DeploymentReport:
    """Play `n_episodes` with the noise off and as many with it on, by stepping `env` itself.

    :param env: a Gymnasium env, its id or a VecEnv. Returns are undiscounted, and ignore a VecNormalize's reward scaling.
    :param seed: fixes the resets and the noise
    :param baseline: a second model, or a function `(observation, state) -> (action, state)` whose state starts as None
    :param picture: a file for a picture of the first episode
    :param sweep: from the name of one of the env's arguments or attributes to the values to try
    """
    check_model(model)
    n_episodes, seed = checks.count("n_episodes", n_episodes, minimum=2), checks.count("seed", seed, minimum=0)
    venv, swept = model._wrap_env(as_env(env)), _checked_sweep(sweep)
    check_for_correct_spaces(venv, model.observation_space, model.action_space)
    trial, counts, space = _Trial(model, venv, n_episodes, seed, baseline), np.zeros(2), model.action_space
    _warn_of_wrappers(model, venv, baseline)
    if picture is not None:
        from sb3_pes.deploy.picture import draw_episode  # slow to import, and training never needs it

        episodes = {name: trial.first_episode(plan) for name, plan in trial.plans.items()}
        draw_episode(Path(picture), episodes, model.env_record["control_period"])

    def count_saturated(_: np.ndarray, actions: np.ndarray) -> None:
        if isinstance(space, spaces.Box):
            counts[:] += np.array([np.count_nonzero((actions <= space.low) | (actions >= space.high)), actions.size])

    other = trial.play_baseline()
    clean, noisy = trial.play(replace(trial.plans["model"], watch=count_saturated)), trial.play(trial.noisy)
    return DeploymentReport(
        deterministic_return=Interval.of(clean.returns),
        stochastic_return=Interval.of(noisy.returns),
        gap=Interval.of(clean.returns - noisy.returns),
        worst_return=float(clean.returns.min()),
        saturated_share=float(counts[0] / counts[1]) if counts[1] else None,
        sigma=float(np.mean(model.sigma)),
        n_episodes=n_episodes,
        success_rate=_success_rate(clean),
        baseline_return=Interval.of(other.returns) if other else None,
        baseline_success_rate=_success_rate(other) if other else None,
        improvement=Interval.of(clean.returns - other.returns) if other else None,
        gains=_gains(model),
        sweep=[point for name, values in swept.items() for point in trial.sweep(name, values, clean)],
    )
