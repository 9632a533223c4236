# PES with parameter noise, except on Pendulum-v1.
# Tuned on seeds from 100 up; docs/results.md has the scores.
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
  sigma_max: 0.1

Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: 992_000
  sigma_max: 1.0

Reacher-v5:
  policy: LinearPolicy
  n_timesteps: 9_990_000
  n_episodes: 64
  learning_rate: 0.1
  sigma_max: 0.03

Pusher-v5:
  policy: LinearPolicy
  n_timesteps: 2_000_000
  n_episodes: 32
  sigma_max: 0.03
  sigma_exponent: 0.5

Hopper-v5:
  policy: LinearPolicy
  n_timesteps: 3_480_000
  learning_rate: lin_0.35
  elite_fraction: 0.5
  survival_bonus: 1.0
  sigma_max: 0.085
  sigma_exponent: 0.42

HalfCheetah-v5:
  policy: LinearPolicy
  n_timesteps: 11_900_000
  n_episodes: 128
  learning_rate: 0.25
  elite_fraction: 0.25
  normalize: true
  sigma_max: 0.16
  sigma_exponent: 0.5

Walker2d-v5:
  policy: LinearPolicy
  n_timesteps: 10_000_000
  n_episodes: 40
  learning_rate: 0.28
  elite_fraction: 0.3
  survival_bonus: 1.0
  sigma_max: 0.07
  sigma_exponent: 0.45

Ant-v5:
  policy: LinearPolicy
  n_timesteps: 10_000_000
  n_episodes: 96
  learning_rate: 0.25
  elite_fraction: 0.33
  survival_bonus: 1.0
  sigma_max: 0.02
  sigma_exponent: 0.2

Humanoid-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 50_000_000
  n_episodes: 256
  survival_bonus: 5.0
  sigma_max: 0.01
  sigma_exponent: 0.2

HumanoidStandup-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 20_000_000
  n_episodes: 64
  elite_fraction: 0.5
  sigma_max: 0.01
  sigma_exponent: 0.2

CartPole-v1:
  policy: LinearPolicy
  n_timesteps: 400_000
  n_envs: 16

Acrobot-v1:
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16

MountainCar-v0:
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16
  n_episodes: 32
  policy_kwargs: {with_bias: true}
  sigma_max: 1.0

MountainCarContinuous-v0:
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16
  sigma_max: 1.0

Pendulum-v1:
  policy: MlpPolicy
  exploration: action
  n_timesteps: 1_500_000
  n_envs: 16
  n_episodes: 32
  policy_kwargs: {net_arch: [16]}
  fisher_damping: 0.1
  sigma_max: 1.0
  sigma_exponent: 0.5
