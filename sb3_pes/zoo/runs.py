"""Opening the model and the env of a zoo run folder."""

import contextlib
import importlib
import sys
from pathlib import Path

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_pes import checks
from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.zoo import ALGORITHMS
from sb3_pes.zoo.config import read_saved


def open_run(path: Path, best: bool = False, n_envs: int = 1) -> tuple[EpisodicPolicyGradient, VecEnv]:
    """The model of the run folder `path`, or the model file `path` inside one, attached to the env as `enjoy` builds it."""
    from rl_zoo3.utils import create_test_env, get_saved_hyperparams

    folder = path.parent if path.is_file() else path
    arguments_file = next(folder.glob("*/args.yml"), None)
    if arguments_file is None:
        if path.is_file():
            way_out = "For a model that a script saved, call sb3_pes.export or evaluate_deployment in Python"
            raise FileNotFoundError(f"{path} is not in a zoo run folder, which has an <env>/args.yml. {way_out}")
        raise FileNotFoundError(f"{folder} is not a zoo run folder such as logs/pes/Swimmer-v5_1: it has no <env>/args.yml")
    arguments = read_saved(arguments_file)
    algorithm = ALGORITHMS[checks.one_of("The run's algorithm", arguments["algo"], ALGORITHMS)]
    for package in arguments["gym_packages"]:
        try:
            importlib.import_module(package)
        except ModuleNotFoundError as error:
            raise ImportError(
                f"{error}. The run has --gym-packages {package}: work in its folder, or set PYTHONPATH"
            ) from error
    model_file = path if path.is_file() else folder / ("best_model.zip" if best else f"{arguments_file.parent.name}.zip")
    if not model_file.is_file():
        raise FileNotFoundError(f"{model_file} does not exist")

    with contextlib.redirect_stdout(sys.stderr):
        hyperparams, statistics = get_saved_hyperparams(str(arguments_file.parent), test_mode=True)
        env = create_test_env(
            arguments["env"],
            n_envs,
            statistics,
            should_render=False,
            hyperparams=hyperparams,
            env_kwargs=arguments["env_kwargs"],
            vec_env_cls=DummyVecEnv,
        )
        return algorithm.load(model_file, env, verbose=0), env
