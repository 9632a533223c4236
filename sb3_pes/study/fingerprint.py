"""A digest of what an env is made of, so that a study doesn't mix runs from before and after an edit."""

import ast
import hashlib
import importlib
import inspect
import sysconfig
from pathlib import Path
from types import ModuleType

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from sb3_pes.physics.model import array_fields, option_fields
from sb3_pes.study.grid import Configuration

_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")] + [Path(__file__).parents[1]]


def _own_files(modules: list[ModuleType | None]) -> set[Path]:
    """The user's source files that these modules are in, or import from."""
    files: set[Path] = set()
    while modules:
        path = Path(getattr(module := modules.pop(), "__file__", None) or "")
        if path.suffix == ".py" and path not in files and not any(map(path.is_relative_to, _INSTALLED)):
            files.add(path)
            modules += map(inspect.getmodule, vars(module).values())
    return files


def fingerprint(configuration: Configuration) -> str:
    """Of the user's code, comments aside, and of the env's MuJoCo model."""
    packages = [importlib.import_module(name) for name in configuration.gym_packages]
    with gym.make(configuration.env, **configuration.hyperparams.get("env_kwargs") or {}) as wrapped:
        env = wrapped.unwrapped
        files = _own_files([*packages, inspect.getmodule(type(env))])
        digest = hashlib.sha256(repr(sorted(ast.dump(ast.parse(path.read_bytes())) for path in files)).encode())
        if isinstance(env, MujocoEnv):
            options = [getattr(env.model.opt, name) for name in option_fields()]
            for values in (*array_fields(env.model).values(), *options):
                digest.update(np.asarray(values, np.float32).tobytes())
    return digest.hexdigest()
