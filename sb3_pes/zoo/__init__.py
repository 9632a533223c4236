"""Makes the four algorithms available to rl_zoo3."""

from sb3_pes.algorithms.classes import GPOMDP, PES, PGPE, SLPG
from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.zoo.manager import adapt_manager
from sb3_pes.zoo.playing import adapt_players
from sb3_pes.zoo.search import convert_trial, sampler_for

ALGORITHMS: dict[str, type[EpisodicPolicyGradient]] = {"pes": PES, "slpg": SLPG, "gpomdp": GPOMDP, "pgpe": PGPE}


def register() -> None:
    """Add pes, slpg, gpomdp and pgpe to the zoo. An installed package does this by itself when rl_zoo3 is imported."""
    # Imported here, because importing the zoo calls this function.
    from rl_zoo3 import ALGOS, exp_manager, hyperparams_opt

    if ALGOS.get("pes") is PES:
        return
    adapt_manager(exp_manager.ExperimentManager, ALGORITHMS)
    adapt_players(ALGORITHMS)
    for name in ALGORITHMS:
        hyperparams_opt.HYPERPARAMS_SAMPLER[name] = sampler_for(name)
        hyperparams_opt.HYPERPARAMS_CONVERTER[name] = convert_trial
    ALGOS.update(ALGORITHMS)
