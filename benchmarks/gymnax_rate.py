"""Steps per CPU-second of gymnax's jitted rollout of linear policies, as JSON. It runs in an environment of its own."""

import json
import sys
import time
from typing import Any

import gymnax
import jax

N_EPISODES, N_STEPS = 1024, 200


def rate(env_id: str) -> float:
    env, parameters = gymnax.make(env_id)
    n_choices = getattr(env.action_space(parameters), "n", 0)

    def episode(key: Any, gains: Any) -> Any:
        def step(carried: Any, key: Any) -> Any:
            observation, state = carried
            outputs = gains @ observation
            observation, state, reward, *_ = env.step(key, state, outputs.argmax() if n_choices else outputs, parameters)
            return (observation, state), reward

        (observation, _), rewards = jax.lax.scan(step, env.reset(key, parameters), jax.random.split(key, N_STEPS))
        return rewards.sum() + observation.sum()  # with a constant reward alone, XLA would skip the dynamics

    keys, play = jax.random.split(jax.random.key(0), N_EPISODES), jax.jit(jax.vmap(episode))
    gains = jax.random.normal(keys[0], (N_EPISODES, max(1, n_choices), *env.observation_space(parameters).shape))
    play(keys, gains).block_until_ready()
    batches, start = 0, time.process_time()
    while time.process_time() < start + 2:
        play(keys, gains).block_until_ready()
        batches += 1
    return batches * N_EPISODES * N_STEPS / (time.process_time() - start)


if __name__ == "__main__":
    print(json.dumps({env_id: rate(env_id) for env_id in sys.argv[1:]}))
