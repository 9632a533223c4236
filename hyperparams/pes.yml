# PES, with parameter noise unless an entry says otherwise.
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
  policy: MlpPolicy
  policy_kwargs: {net_arch: [48, 48]}
  n_timesteps: 24_000_000
  exploration: action
  baseline: critic
  gamma: 0.995
  gae_lambda: 0.95
  survival_bonus: 1
  n_starts: 8
  n_episodes: 8
  learning_rate: lin_0.12
  fisher_damping: 0.03
  sigma_max: 0.4
  sigma_exponent: 0.4

HalfCheetah-v5:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [48, 48]}
  n_timesteps: 28_000_000
  exploration: action
  baseline: critic
  gamma: 0.99
  n_starts: 8
  n_episodes: 8
  learning_rate: 0.1
  fisher_damping: 0.1
  sigma_max: 0.6
  sigma_exponent: 0.5

Walker2d-v5:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [48, 48]}
  n_timesteps: 16_000_000
  exploration: action
  baseline: critic
  gamma: 0.995
  gae_lambda: 0.95
  n_starts: 2
  n_episodes: 8
  learning_rate: lin_0.12
  fisher_damping: 0.03
  sigma_max: 0.8
  sigma_exponent: 0.6

Ant-v5:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [48, 48]}
  n_timesteps: 10_000_000
  exploration: action
  baseline: critic
  gamma: 0.99
  n_episodes: 12
  learning_rate: lin_0.15
  fisher_damping: 0.15
  sigma_max: 0.25
  sigma_exponent: 0.3

Humanoid-v5:
  policy: MlpPolicy
  policy_kwargs: {net_arch: [48, 48]}
  n_timesteps: 6_000_000
  exploration: action
  baseline: critic
  gamma: 0.99
  survival_bonus: 4
  n_episodes: 16
  learning_rate: lin_0.12
  sigma_max: 0.25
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
  n_timesteps: 3_000_000
  n_envs: 16
  n_episodes: 64
  sigma_max: 1.0
  sigma_exponent: 0.5

MountainCar-v0:
  policy: LinearPolicy
  n_timesteps: 3_000_000
  n_envs: 16
  n_episodes: 32
  sigma_max: 1.0

MountainCarContinuous-v0:
  policy: LinearPolicy
  n_timesteps: 1_000_000
  n_envs: 16

Pendulum-v1:
  policy: MlpPolicy
  exploration: action
  baseline: critic
  gamma: 0.98
  n_timesteps: 3_000_000
  n_envs: 16
  n_episodes: 32
  policy_kwargs: {net_arch: [16]}
  fisher_damping: 0.1
  sigma_max: 1.0
  sigma_exponent: 0.5
