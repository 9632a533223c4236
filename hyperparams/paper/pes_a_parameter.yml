# PES-A: 25 long phases, with parameter noise, as in Montenegro et al. Use with --algo pes.

Swimmer-v5: &paper
  policy: LinearPolicy
  policy_kwargs: {clip_actions: false, normalize_obs: false}
  n_episodes: 100
  gamma: 1.0
  baseline: null
  mirrored: false
  natural_gradient: false
  exploration: parameter
  env_kwargs: {max_episode_steps: 200}
  n_timesteps: 100_000_000
  max_iterations: 5000
  learning_rate: 0.01
  sigma_max: 1.0
  sigma_exponent: 1.0
  n_phases: 25
  iterations_per_phase: 200

InvertedPendulum-v5:
  <<: *paper
  env_kwargs: {max_episode_steps: 200}
  n_timesteps: 25_000_000
  max_iterations: 1250
  learning_rate: 0.01
  sigma_max: 1.0
  sigma_exponent: 1.0
  n_phases: 25
  iterations_per_phase: 50

Reacher-v5:
  <<: *paper
  env_kwargs: {max_episode_steps: 50}
  n_timesteps: 25_000_000
  max_iterations: 5000
  learning_rate: 0.001
  sigma_max: 0.5
  sigma_exponent: 1.0
  n_phases: 25
  iterations_per_phase: 200
