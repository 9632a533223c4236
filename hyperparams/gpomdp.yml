# GPOMDP.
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
  sigma: 0.3

Swimmer-v5:
  policy: LinearPolicy
  n_timesteps: 992_000
  sigma: 0.7

Reacher-v5:
  policy: LinearPolicy
  n_timesteps: 9_990_000
  n_episodes: 64
  learning_rate: 0.05
  sigma: 0.1

Pusher-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 2_000_000
  n_episodes: 32
  learning_rate: 0.1
  sigma: 0.1

Hopper-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 3_480_000
  sigma: 0.5

HalfCheetah-v5:
  policy: LinearPolicy
  n_timesteps: 11_900_000
  learning_rate: 0.3
  sigma: 0.2

Walker2d-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 10_000_000
  sigma: 0.5

Ant-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 10_000_000
  sigma: 0.15

Humanoid-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 50_000_000
  n_episodes: 256

HumanoidStandup-v5:  # not tuned
  policy: LinearPolicy
  n_timesteps: 20_000_000
  n_episodes: 64

CartPole-v1:
  policy: LinearPolicy
  n_timesteps: 1_000_000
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

MountainCarContinuous-v0:  # not tuned
  policy: LinearPolicy
  n_timesteps: 300_000
  n_envs: 16

Pendulum-v1:  # not tuned
  policy: MlpPolicy
  n_timesteps: 1_500_000
  n_envs: 16
  n_episodes: 32
  policy_kwargs: {net_arch: [16]}
  fisher_damping: 0.1
  sigma: 0.5
