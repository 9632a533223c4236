"""What a model remembers of its env, so that it can be exported without one."""

from typing import Any, NotRequired, TypedDict

import gymnasium as gym
from stable_baselines3.common import vec_env

from sb3_pes import checks
from sb3_pes.envs.stack import EnvStack
from sb3_pes.envs.wrappers import is_transparent, wrappers_of

_HARMLESS = (gym.wrappers.RecordEpisodeStatistics, gym.wrappers.RecordVideo)
_HARMLESS_VEC = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


class EnvRecord(TypedDict):
    id: str | None
    control_period: float | None
    wrappers: list[str]  # whatever stands between the env's raw signals and the policy
    wiring: NotRequired[Any]  # what those do, or why that can't be exported


def may_change_signals(wrapper: gym.Wrapper) -> bool:
    only_rewards = isinstance(wrapper, gym.RewardWrapper) and type(wrapper).step is gym.RewardWrapper.step
    return not (is_transparent(wrapper) or only_rewards or type(wrapper) in _HARMLESS)


def _wrapper_names(core: vec_env.VecEnv) -> list[str]:
    if envs := EnvStack(core).envs or getattr(core, "envs", None):
        return [type(wrapper).__name__ for wrapper in wrappers_of(envs[0]) if may_change_signals(wrapper)]
    if not isinstance(core, vec_env.SubprocVecEnv):
        return []
    # A SubprocVecEnv's envs are out of reach, but they print as <Outer<Inner<Env<id>>>>.
    known = {"Monitor", "TimeLimit", "PatchedTimeLimit", "OrderEnforcing", "PassiveEnvChecker"}
    [printed] = core.env_method("__str__", indices=0)
    names = printed.split("<")[1 : -1 if printed.endswith(" instance" + ">" * printed.count("<")) else -2]
    return [name for name in names if name not in known]


def _attribute(venv: vec_env.VecEnv, name: str) -> Any:
    try:
        return venv.get_attr(name, 0)[0] if venv.has_attr(name) else None
    except Exception:  # a VecEnv of the user's own need not answer
        return None


def _control_period(venv: vec_env.VecEnv) -> float | None:
    """`dt`. Only in Gymnasium's CartPole is `tau` known to be a period, and not a time constant."""
    period = _attribute(venv, "dt")
    if period is None and _attribute(venv, "kinematics_integrator") and _attribute(venv, "polemass_length"):
        period = _attribute(venv, "tau")
    try:
        return checks.positive("dt", str(period))  # as text, a float32 0.1 stays 0.1
    except ValueError:
        return None


def vec_wrappers_on_signals(venv: vec_env.VecEnv) -> list[vec_env.VecEnvWrapper]:
    """From the outside in. An outermost `VecNormalize` is left out, since the model has its statistics."""
    wrappers = []
    while isinstance(venv, vec_env.VecEnvWrapper):
        wrappers += [venv] * (type(venv) not in _HARMLESS_VEC)
        venv = venv.venv
    return wrappers[1:] if wrappers and type(wrappers[0]) is vec_env.VecNormalize else wrappers


def describe_env(venv: vec_env.VecEnv) -> EnvRecord:
    wrappers = [type(each).__name__ for each in vec_wrappers_on_signals(venv)]
    while isinstance(venv, vec_env.VecEnvWrapper):
        venv = venv.venv
    return {
        "id": getattr(_attribute(venv, "spec"), "id", None),
        "control_period": _control_period(venv),
        "wrappers": wrappers + _wrapper_names(venv),
    }
