default:
  policy: LinearPolicy
  n_timesteps: 1_000_000
