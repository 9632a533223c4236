# Hopper's shipped settings with the whole budget given to one start.
envs: Hopper-v5
configurations:
  one start:
    algo: pes
    hyperparams: {n_starts: 1}
