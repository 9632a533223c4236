"""Train a linear controller for Swimmer, then run it with the noise off."""

import gymnasium as gym

from sb3_pes import PES

model = PES("LinearPolicy", "Swimmer-v5", exploration="parameter", seed=0).learn(2_000_000)

env = gym.make("Swimmer-v5")
obs, _ = env.reset(seed=0)
total, done = 0.0, False
while not done:
    action, _ = model.predict(obs, deterministic=True)
    obs, reward, terminated, truncated, _ = env.step(action)
    total, done = total + float(reward), terminated or truncated
print(f"Deterministic return: {total:.1f}")
