envs: Reacher-v5
configurations:
  parameter: {algo: pes}
  action: {algo: pes, hyperparams: {exploration: action}}
