"""PPO on a batched simulation, with its action noise lowered on a schedule instead of learned."""

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor

from sb3_pes import SigmaScheduleCallback, make_batched_env

env = VecMonitor(make_batched_env("InvertedPendulum-v5", n_envs=32, seed=0))
model = PPO("MlpPolicy", env, n_steps=64, batch_size=256, learning_rate=1e-3, seed=0, device="cpu")
model.learn(40_000, callback=SigmaScheduleCallback(sigma_max=0.5, n_phases=5))

print(f"Final sigma: {model.policy.log_std.exp().item():.2f}")
print(f"Deterministic return: {evaluate_policy(model, env, deterministic=True)[0]:.1f}")
