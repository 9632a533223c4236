"""Which back end an env gets, and what keeps it off a faster one."""

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_pes.envs.spaces import check_spaces
from sb3_pes.rollout.batch import RolloutSettings
from sb3_pes.rollout.player import Player
from sb3_pes.sim.traced import TracedSimulation
from sb3_pes.trace.values import Obstacle


def _section(title: str, obstacles: list[Obstacle]) -> list[str]:
    lines = [title] * bool(obstacles)
    for obstacle in obstacles:
        place = f"{obstacle.file}:{obstacle.line}: " if obstacle.file else ""
        lines.append(f"- {place}{obstacle.what[0].upper()}{obstacle.what[1:]}. {obstacle.way_out}".rstrip())
    return lines


def explain_backend(env: gym.Env | VecEnv | str) -> str:
    """The back end that `backend="auto"` takes for an env, its id or a VecEnv, and all that keeps it off a faster one.

    The env is neither reset nor stepped.
    """
    if not isinstance(env, gym.Env | VecEnv | str):
        raise TypeError(f"env must be a Gymnasium env, its id or a VecEnv, got {env!r}")
    made = gym.make(env) if isinstance(env, str) else env
    check_spaces(made.observation_space, made.action_space)
    backend = Player(made if isinstance(made, VecEnv) else DummyVecEnv([lambda: made]), RolloutSettings(n_episodes=1)).backend
    lines = [f"Back end: {backend.name}", *_section("What keeps it off a faster one:", backend.obstacles)]
    if isinstance(simulation := backend.simulation, TracedSimulation):
        lines += _section("Its reset runs in Python, which slows short episodes:", simulation.blueprint.reset_obstacles)
        lines += _section("Training goes on more slowly if an episode gets here:", simulation.program.guards)
    return "\n".join(lines)
