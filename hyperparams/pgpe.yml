# PGPE.
# Tuned on a coarse grid only, with seeds from 100 up.
# An entry marked "not tuned" is a starting point.

default:  # not tuned
  policy: LinearPolicy
  n_timesteps: 1_000_000

InvertedPendulum-v5:
  policy: LinearPolicy
  n_timesteps: 2_000_000

InvertedDoublePendulum-v5:
  policy: LinearPolicy
  n_timesteps: 5_000_000
  learning_rate: 0.1
  sigma: 0.04

Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: 992_000
  sigma: 0.2

Reacher-v5:
  policy: LinearPolicy
  n_timesteps: 9_990_000
  n_episodes: 64
  learning_rate: 0.1
  sigma: 0.01

Pusher-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 2_000_000
  n_episodes: 32
  sigma: 0.015

Hopper-v5:
  policy: LinearPolicy
  n_timesteps: 3_480_000
  learning_rate: lin_0.35
  elite_fraction: 0.5
  survival_bonus: 1.0
  sigma: 0.085

HalfCheetah-v5:
  policy: LinearPolicy
  n_timesteps: 11_900_000
  n_episodes: 128
  learning_rate: 0.25
  elite_fraction: 0.25
  normalize: true
  sigma: 0.12

Walker2d-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 10_000_000
  n_episodes: 40
  learning_rate: 0.28
  elite_fraction: 0.3
  survival_bonus: 1.0
  sigma: 0.04

Ant-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 10_000_000
  n_episodes: 96
  learning_rate: 0.25
  elite_fraction: 0.33
  survival_bonus: 1.0
  sigma: 0.016

Humanoid-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 50_000_000
  n_episodes: 256
  survival_bonus: 5.0
  sigma: 0.008

HumanoidStandup-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 20_000_000
  n_episodes: 64
  elite_fraction: 0.5
  sigma: 0.008

CartPole-v1:
  policy: LinearPolicy
  n_timesteps: 400_000
  n_envs: 16

Acrobot-v1:  # not tuned
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16

MountainCar-v0:  # not tuned
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16
  n_episodes: 32
  policy_kwargs: {with_bias: true}
  sigma: 0.5

MountainCarContinuous-v0:  # not tuned
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16
  sigma: 0.5

Pendulum-v1:  # not tuned
  policy: LinearPolicy
  n_timesteps: 1_500_000
  n_envs: 16
  n_episodes: 32
