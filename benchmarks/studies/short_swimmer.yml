# PES tuned for the paper's Swimmer task, whose episodes last 200 steps.
envs: Swimmer-v5
configurations:
  T=200 action:
    algo: pes
    hyperparams: &action
      <<: &short {env_kwargs: {max_episode_steps: 200}, n_timesteps: 9_990_000, n_episodes: 64}
      exploration: action
      learning_rate: 0.08
      fisher_damping: 0.01
      sigma_max: 2.2
      sigma_exponent: 1.1
  T=200 action, leave-one-out:
    algo: pes
    hyperparams:
      <<: *action
      baseline: leave_one_out
  T=200 parameter:
    algo: pes
    hyperparams:
      <<: *short
      learning_rate: 0.3
      sigma_max: 0.3
