# PES with action noise.
# Tuned on a coarse grid only, with seeds from 100 up.
# An entry marked "not tuned" is a starting point.

default:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 1_000_000

InvertedPendulum-v5:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 2_000_000

InvertedDoublePendulum-v5:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 5_000_000
  learning_rate: 0.1
  sigma_max: 0.4
  sigma_exponent: 0.6

Swimmer-v5:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 992_000
  sigma_max: 1.4
  sigma_exponent: 0.4

Reacher-v5:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 9_990_000
  n_episodes: 256
  learning_rate: lin_0.2
  fisher_damping: 0.01
  policy_kwargs: {with_bias: true}
  sigma_max: 0.2

Pusher-v5:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 2_000_000
  n_episodes: 32
  learning_rate: 0.1
  sigma_max: 0.3

Hopper-v5:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 3_480_000
  sigma_max: 1.0
  sigma_exponent: 0.6

HalfCheetah-v5:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 11_900_000
  learning_rate: 0.3
  sigma_max: 0.4
  sigma_exponent: 0.3

Walker2d-v5:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 10_000_000
  sigma_max: 1.0
  sigma_exponent: 0.6

Ant-v5:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 10_000_000
  sigma_max: 0.3
  sigma_exponent: 0.5

Humanoid-v5:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 50_000_000
  n_episodes: 256
  sigma_exponent: 0.5

HumanoidStandup-v5:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 20_000_000
  n_episodes: 64
  sigma_exponent: 0.5

CartPole-v1:
  policy: LinearPolicy
  exploration: action
  n_timesteps: 1_000_000
  n_envs: 16

Acrobot-v1:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 300_000
  n_envs: 16

MountainCar-v0:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 300_000
  n_envs: 16
  n_episodes: 32
  policy_kwargs: {with_bias: true}

MountainCarContinuous-v0:  # not tuned
  policy: LinearPolicy
  exploration: action
  n_timesteps: 300_000
  n_envs: 16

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
