# GPOMDP at the starting sigma, with action noise, as in Montenegro et al. Use with --algo gpomdp.

Swimmer-v5: &paper
  policy: LinearPolicy
  policy_kwargs: {clip_actions: false, normalize_obs: false}
  n_episodes: 100
  gamma: 1.0
  baseline: null
  mirrored: false
  natural_gradient: false
  env_kwargs: {max_episode_steps: 200}
  n_timesteps: 100_000_000
  max_iterations: 5000
  learning_rate: 0.01
  sigma: 1.0

InvertedPendulum-v5:
  <<: *paper
  env_kwargs: {max_episode_steps: 200}
  n_timesteps: 25_000_000
  max_iterations: 1250
  learning_rate: 0.01
  sigma: 1.0

Reacher-v5:
  <<: *paper
  env_kwargs: {max_episode_steps: 50}
  n_timesteps: 25_000_000
  max_iterations: 5000
  learning_rate: 0.001
  sigma: 0.5
