"""Saving and loading: SB3's zip format, with a version, written atomically and free of this package's classes."""

import copy
import functools
import io
import pickle
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pes import checks
from sb3_pes.algorithms.model import Env, Model
from sb3_pes.algorithms.pickles import read_objects, sample_schedule, sampled_schedule, saved_statistics
from sb3_pes.envs.making import as_env
from sb3_pes.envs.normalization import Normalization
from sb3_pes.envs.pickling import pickled
from sb3_pes.files import replacing

FORMAT_VERSION = 2


class SavedModel(Model):
    """Attributes and settings are saved under their names, so renaming one changes the format and needs a migration here."""

    # What has been learned depends on these, so `load` can't change them.
    fixed_settings: ClassVar[tuple[str, ...]] = ("exploration", "natural_gradient")
    format_version = FORMAT_VERSION
    # While callbacks are replayed, `num_timesteps` lags behind the steps that θ has seen.
    true_timesteps: int | None = None
    _learning_rate_samples: list[float] | None = None
    _sigma_rate_samples: list[float] | None = None

    @classmethod
    def _family(cls) -> str:
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_pes."))

    def _setup_model(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This model has format_version={self.format_version}: upgrade sb3_pes to open it")
        if (saved_as := vars(self).pop("algorithm", self._family())) != self._family():
            raise ValueError(f"This file holds a {saved_as} model: open it with {saved_as}.load, not {self._family()}.load")
        for name, saved in vars(self).pop("_saved_settings", {}).items():
            if (now := vars(self).get(name, saved)) != saved:
                raise ValueError(f"This model was trained with {name}={saved!r}, which can't become {now!r}")
        if self.format_version == 1:
            self._lifetime_steps = self.num_timesteps
        super()._setup_model()

    def _excluded_save_params(self) -> list[str]:
        own = ["lr_schedule", "_last_obs", "_player", "_trained_on", "settings", "sigma_rule", "get_parameters"]
        return [*super()._excluded_save_params(), *own]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def get_parameters(self) -> dict[str, Any]:
        """As in SB3. The key "vec_normalize" has the statistics that θ was trained under, if there are any."""
        statistics = self.vec_normalize_statistics()
        return super().get_parameters() | ({} if statistics is None else {"vec_normalize": copy.deepcopy(statistics)})

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        """As in SB3. The statistics that θ was trained under go into the env's VecNormalize."""
        if isinstance(source := load_path_or_dict, dict):
            source = dict(source)
            statistics = source.pop("vec_normalize", None)
        else:
            statistics = saved_statistics(source)
        if statistics is not None and self.env is not None and Normalization(self.env).statistics is None:
            raise ValueError("These parameters were trained under a VecNormalize with norm_obs=True, but the env has none")
        super().set_parameters(source, exact_match, device)
        if statistics is not None:
            self._vec_statistics = copy.deepcopy(statistics)
            Normalization(self.env).restore(statistics)

    def __copy__(self) -> Self:
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def __getstate__(self) -> bytes:
        """For `pickle` and `deepcopy`. The copy has the env as it is now, and writes to none of the original's files."""
        state = {name: value for name, value in vars(self).items() if name != "_logger"}
        return pickled(state | {"_player": None, "_custom_logger": False})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
        self._connect()

    def save(
        self, path: str | Path | io.BufferedIOBase, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save the whole training state. A file at `path` is replaced only once the new one is complete."""
        self.wiring()
        stored = copy.copy(self)
        vars(stored).update(vars(self.settings), sigma=self.sigma, sigma_schedule_position=self.sigma_schedule_position)
        vars(stored).update(format_version=FORMAT_VERSION, algorithm=self._family())
        vars(stored)["_saved_settings"] = {name: getattr(self, name) for name in self.fixed_settings}
        stored._vec_statistics = self.vec_normalize_statistics()
        vars(stored)["get_parameters"] = functools.partial(BaseAlgorithm.get_parameters, self)  # only torch's
        stored.num_timesteps, stored.true_timesteps = self.true_timesteps or self.num_timesteps, None
        stored._learning_rate_samples = sample_schedule(self.learning_rate)
        stored._sigma_rate_samples = sample_schedule(getattr(self, "sigma_learning_rate", None))
        names = {policy_class: name for name, policy_class in reversed(self.policy_aliases.items())}
        stored.policy_class = names.get(self.policy_class, self.policy_class)
        if not isinstance(path, str | Path):
            return BaseAlgorithm.save(stored, path, exclude, include)
        target = Path(path) if Path(path).suffix else Path(f"{path}.zip")
        # Zip files are written in many small seeks, which are cheaper in memory.
        BaseAlgorithm.save(stored, buffer := io.BytesIO(), exclude, include)
        with replacing(target) as file:
            file.write(buffer.getbuffer())

    @classmethod
    def load(
        cls,
        path: str | Path | io.BufferedIOBase,
        env: Env = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Open a saved model, as SB3 does. Keyword arguments replace its settings and are checked like new ones."""
        checks.known(cls.__name__, kwargs, cls.setting_names())
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        env = None if env is None else as_env(env)
        device = "cpu" if device == "auto" else device
        objects, lost = read_objects(path, (custom_objects or {}) | kwargs)
        if lost_schedule := lost.pop("learning_rate", None):
            objects["learning_rate"] = None
        if lost_sigma_schedule := lost.pop("sigma_learning_rate", None):
            objects["sigma_learning_rate"] = 0.0  # until its samples have been read
        for name, reason in lost.items():
            raise ValueError(f"This model's {name} needs {reason} Or replace it whole: custom_objects={{{name!r}: ...}}.")
        model = super().load(path, env, device, objects, print_system_info, force_reset, **kwargs)
        if model.format_version == 1 and "compile_contacts" not in objects and not model.settings.compile_contacts:
            model.settings = copy.replace(model.settings, compile_contacts=None)  # False was only the default then
        model.sigma_is_default &= not any(kwargs.get(name) for name in ("sigma", "sigma_max", "sigma_final"))
        if lost_schedule:
            model._replace_lost_schedule()
        if lost_sigma_schedule and model._sigma_rate_samples:
            change: dict[str, Any] = {"sigma_learning_rate": sampled_schedule(model._sigma_rate_samples)}
            model.settings = copy.replace(model.settings, **change)
        return model

    def _replace_lost_schedule(self) -> None:
        if self._learning_rate_samples:
            self.learning_rate = sampled_schedule(self._learning_rate_samples)
        else:
            if self._n_updates:
                self.learning_rate = self.policy.optimizer.param_groups[0]["lr"]
            warnings.warn(
                "This model's learning_rate was a function that can't be loaded here, so training goes on at its "
                f"{'last value' if self._n_updates else 'default'}, {self.learning_rate:g}. To follow the function, "
                f"pass it again: {type(self).__name__}.load(path, env, learning_rate=function).",
                stacklevel=3,
            )
        self._setup_lr_schedule()
