# The tuned settings, but with every episode used in the update.
envs: [Hopper-v5, HalfCheetah-v5, Walker2d-v5]
configurations:
  no elite: {algo: pes, hyperparams: {elite_fraction: 1}}
