"""The whole way from a raw observation to an action."""

from dataclasses import replace

from sb3_pes.base import EpisodicPolicyGradient
from sb3_pes.controller import Controller
from sb3_pes.normalization import vec_normalizer


def deployed_controller(model: EpisodicPolicyGradient) -> Controller:
    """The model's controller, with the statistics of the VecNormalize that it was trained under folded in."""
    controller, statistics = model.policy.controller(), model.vec_normalize_statistics()
    if statistics is None:
        return controller
    if isinstance(statistics["obs_rms"], dict) or statistics["obs_rms"].mean.shape != model.observation_space.shape:
        raise ValueError(
            "The model's VecNormalize is over Dict observations or beneath another wrapper, so its statistics "
            "can't be folded into the controller: train with normalize_obs instead"
        )
    return replace(controller, normalizer=vec_normalizer(statistics))
