"""Makes `enjoy` and `record_video` play a checkpoint with its own `VecNormalize` statistics, not the run's last."""

import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

from sb3_pes.algorithms.pickles import saved_statistics
from sb3_pes.envs.normalization import Normalization


def adapt_players(algos: Collection[str]) -> None:
    """Both look the model up, then build the env, and never show one to the other."""
    from rl_zoo3.utils import create_test_env, get_model_path

    looked_up: list[str] = []

    @functools.wraps(get_model_path)
    def note_model(exp_id: int, folder: str, algo: str, *args: Any, **kwargs: Any) -> tuple[str, str, str]:
        result = get_model_path(exp_id, folder, algo, *args, **kwargs)
        looked_up[:] = [result[1]] if algo in algos else []
        return result

    @functools.wraps(create_test_env)
    def create_env_for_model(*args: Any, **kwargs: Any) -> Any:
        env = create_test_env(*args, **kwargs)
        if looked_up:
            Normalization(env).restore(saved_statistics(looked_up.pop()))
        return env

    replacements: dict[Callable[..., Any], Callable[..., Any]] = {
        get_model_path: note_model,
        create_test_env: create_env_for_model,
    }
    for module in [each for name, each in sys.modules.items() if name.partition(".")[0] == "rl_zoo3"]:
        for original, replacement in replacements.items():
            if vars(module).get(original.__name__) is original:
                setattr(module, original.__name__, replacement)
