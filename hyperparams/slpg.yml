# SL-PG with parameter noise.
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
  sigma_init: 0.1
  sigma_min: 0.04

Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: 992_000
  sigma_init: 0.2

Reacher-v5:
  policy: LinearPolicy
  n_timesteps: 9_990_000
  n_episodes: 64
  learning_rate: 0.1
  sigma_init: 0.03

Pusher-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 2_000_000
  n_episodes: 32
  sigma_init: 0.03

Hopper-v5:
  policy: LinearPolicy
  n_timesteps: 3_480_000
  learning_rate: lin_0.35
  elite_fraction: 0.5
  survival_bonus: 1.0
  sigma_init: 0.1
  sigma_min: 0.05

HalfCheetah-v5:
  policy: LinearPolicy
  n_timesteps: 11_900_000
  n_episodes: 128
  learning_rate: 0.25
  elite_fraction: 0.25
  normalize: true
  sigma_init: 0.12

Walker2d-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 10_000_000
  n_episodes: 40
  learning_rate: 0.28
  elite_fraction: 0.3
  survival_bonus: 1.0
  sigma_init: 0.07
  sigma_min: 0.025

Ant-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 10_000_000
  n_episodes: 96
  learning_rate: 0.25
  elite_fraction: 0.33
  survival_bonus: 1.0
  sigma_init: 0.02
  sigma_min: 0.012

Humanoid-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 50_000_000
  n_episodes: 256
  survival_bonus: 5.0
  sigma_init: 0.01
  sigma_min: 0.005

HumanoidStandup-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 20_000_000
  n_episodes: 64
  elite_fraction: 0.5
  sigma_init: 0.01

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
  sigma_init: 1.0

MountainCarContinuous-v0:  # not tuned
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16
  sigma_init: 1.0

Pendulum-v1:  # not tuned
  policy: LinearPolicy
  n_timesteps: 1_500_000
  n_envs: 16
  n_episodes: 32
