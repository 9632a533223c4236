"""The whole way from a raw observation to an action."""

from dataclasses import replace

from gymnasium import spaces

from sb3_pes.base import EpisodicPolicyGradient
from sb3_pes.controller import Controller
from sb3_pes.normalization import vec_normalizer


def deployed_controller(model: EpisodicPolicyGradient) -> Controller:
    """The model's controller, with the statistics of the VecNormalize that it was trained under folded in."""
    controller, normalize = model.policy.controller(), model.get_vec_normalize_env()
    if not model.env_record["vec_normalize"]:
        return controller
    if normalize is None or not normalize.norm_obs:
        raise ValueError(
            "The model was trained under VecNormalize, whose statistics are missing: "
            "load it with env=VecNormalize.load('vecnormalize.pkl', venv)"
        )
    if not isinstance(model.observation_space, spaces.Box):
        raise ValueError(
            "A VecNormalize over Dict observations can't be folded into the controller: use normalize_obs instead"
        )
    return replace(controller, normalizer=vec_normalizer(normalize))
