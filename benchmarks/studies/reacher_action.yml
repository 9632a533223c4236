envs: Reacher-v5
configurations:
  action:
    algo: pes
    hyperparams: {exploration: action}
