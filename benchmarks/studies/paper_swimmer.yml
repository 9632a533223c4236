# The one cell of the paper's tables that disagrees over five seeds.
envs: Swimmer-v5
configurations:
  PES-A parameter:
    algo: pes
    conf_file: hyperparams/paper/pes_a_parameter.yml
