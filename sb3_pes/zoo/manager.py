"""Changes to the zoo's ExperimentManager. Each takes effect for this package's algorithms only."""

import contextlib
import functools
import signal
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.monitor import Monitor

from sb3_pes import checks
from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.envs.wrappers import is_time_limit
from sb3_pes.sigma.rules import default_sigma
from sb3_pes.zoo.config import as_meant, check_entries, default_config, find_config
from sb3_pes.zoo.resuming import CountOn, earlier_settings, saved_policy
from sb3_pes.zoo.search import SIGMA_UNIT

type Manager = Any  # the zoo's ExperimentManager: importing it would register this package, and its attributes are untyped
type Method = Callable[..., Any]

_ZOO_EVAL_FREQ = 25_000
_EVALUATIONS_PER_RUN = 20
_ALL_PLOTS_RANGE = 2_000_000  # all_plots fails on a run whose first evaluation comes later


def _read_hyperparameters(original: Method, manager: Manager) -> Any:
    overrides = manager.custom_hyperparams or {}
    zoo_folder = Path(sys.modules["rl_zoo3"].__path__[0])
    has_no_file = Path(manager.config) == zoo_folder / "hyperparams" / f"{manager.algo}.yml"
    manager.config = str(default_config(manager.algo, overrides) if has_no_file else find_config(manager.config))
    if manager.config.endswith((".yml", ".yaml")):
        check_entries(Path(manager.config))
    if manager.storage and manager.study_name and manager.trial_id == 0:  # the zoo takes trial 0 for "none"
        manager.custom_hyperparams = manager.load_trial(manager.storage, manager.study_name, 0) | overrides

    # The zoo would let any --env-kwargs replace all of the file's, the horizon included.
    command_kwargs, manager.env_kwargs = manager.env_kwargs, {}
    given = (
        earlier_settings(original, manager) | overrides if has_no_file and manager.continue_training else original(manager)[0]
    )
    hyperparams = as_meant(given)
    hyperparams.setdefault("policy", saved_policy(manager, hyperparams) if manager.continue_training else "LinearPolicy")
    if env_kwargs := {**(hyperparams.pop("env_kwargs", None) or {}), **command_kwargs}:
        # enjoy and record_video rebuild the env from the saved arguments.
        hyperparams["env_kwargs"] = manager.args.env_kwargs = env_kwargs
    manager.eval_env_kwargs = env_kwargs | (manager._eval_env_kwargs_args or {})

    hyperparams["n_timesteps"] = checks.count(
        "n_timesteps", manager.n_timesteps if manager.n_timesteps > 0 else hyperparams.get("n_timesteps")
    )
    if "n_envs" in hyperparams:
        hyperparams["n_envs"] = checks.count("n_envs", hyperparams["n_envs"])
    if hyperparams.get("learning_rate", 0) is None:
        del hyperparams["learning_rate"]
    if isinstance(rate := hyperparams.get("learning_rate"), str):
        value = checks.positive("learning_rate", rate.removeprefix("lin_"))
        hyperparams["learning_rate"] = rate if rate.startswith("lin_") else value
    return hyperparams, OrderedDict(sorted(hyperparams.items()))


def _with_inner_time_limit(wrap: Callable[[gym.Env], gym.Env], env: gym.Env) -> gym.Env:
    """Monitor sits inside `env_wrapper`, and must still see the end of the episodes that a time limit there cuts."""
    wrapped = outer = wrap(env)
    while isinstance(outer, gym.Wrapper) and outer is not env:
        if is_time_limit(outer) and outer.env is env and isinstance(env, Monitor):
            env.env = gym.wrappers.TimeLimit(env.env, outer._max_episode_steps)  # type: ignore[attr-defined]
        outer = outer.env
    return wrapped


def _create_callbacks(original: Method, manager: Manager) -> None:
    # At the zoo's default rate, evaluation would take many times as long as training.
    is_explicit = manager.eval_freq != _ZOO_EVAL_FREQ or any(word.startswith("--eval-f") for word in sys.argv)
    period = min(max(_ZOO_EVAL_FREQ, manager.n_timesteps // _EVALUATIONS_PER_RUN), manager.n_timesteps)
    if not is_explicit:
        manager.eval_freq = min(period, _ALL_PLOTS_RANGE)
    if manager.optimize_hyperparameters and getattr(manager.args, "n_evaluations", 0) is None:
        manager.n_evaluations = min(manager.n_evaluations, _EVALUATIONS_PER_RUN)
    if manager.env_wrapper is not None:
        manager.env_wrapper = functools.partial(_with_inner_time_limit, manager.env_wrapper)
    original(manager)
    if not is_explicit and period > _ALL_PLOTS_RANGE and not manager.optimize_hyperparameters:
        evaluation = manager.callbacks[-1]

        def slow_down(*_: Any) -> bool:
            evaluation.eval_freq = period // manager.n_envs
            return True

        evaluation.callback = ConvertCallback(slow_down)


def _objective(original: Method, manager: Manager, trial: Any) -> Any:
    # A sampled σ could break these bounds, which would end the whole search.
    bounds = ("sigma_min", "sigma_max") if manager.algo == "slpg" else ("sigma_final",)
    is_bounded = any(manager._hyperparams.get(name) is not None for name in bounds)
    with contextlib.closing(manager.create_envs(1, no_log=True)) as env:
        trial.set_user_attr(SIGMA_UNIT, None if is_bounded else default_sigma("action", env.action_space, changing=True))
    return original(manager, trial)


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one would cut the save short
    raise KeyboardInterrupt


def _until_sigterm(original: Method, *arguments: Any) -> None:
    """A scheduler's SIGTERM ends the work as Ctrl-C does, unless the program has its own use for that signal."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _interrupt)
    try:
        original(*arguments)
    finally:
        if signal.getsignal(signal.SIGTERM) is _interrupt:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _learn(original: Method, manager: Manager, model: EpisodicPolicyGradient) -> None:
    if manager.continue_training:
        manager.callbacks.append(CountOn())
    try:
        _until_sigterm(original, manager, model)
    except Exception:
        # θ is at its last good value, and the zoo saves only after a normal end.
        if model.iteration:
            manager.save_trained_model(model)
        raise


def adapt_manager(manager_class: type, algos: Collection[str]) -> None:
    def replace(name: str, ours: Method) -> None:
        original = getattr(manager_class, name)

        @functools.wraps(original)
        def method(manager: Manager, *args: Any, **kwargs: Any) -> Any:
            return ours(original, manager, *args, **kwargs) if manager.algo in algos else original(manager, *args, **kwargs)

        setattr(manager_class, name, method)

    replace("read_hyperparameters", _read_hyperparameters)
    replace("create_callbacks", _create_callbacks)
    replace("objective", _objective)
    replace("learn", _learn)
    replace("hyperparameters_optimization", _until_sigterm)
