"""Saving and loading: SB3's zip format, with a version, written atomically and free of this package's classes."""

import copy
import inspect
import io
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env

from sb3_pes import checks
from sb3_pes.files import replacing
from sb3_pes.normalization import vec_statistics
from sb3_pes.pickles import read_objects, sample_schedule, sampled_schedule

FORMAT_VERSION = 1


class PersistentAlgorithm(BaseAlgorithm):
    """Attributes are saved under their names, so renaming one changes the format and needs a migration here."""

    policy_class: Any
    # What has been learned depends on these, so `load` can't change them.
    fixed_settings: ClassVar[tuple[str, ...]] = ("exploration", "natural_gradient")

    def _stamp(self) -> None:
        self.format_version, self.algorithm = FORMAT_VERSION, self._family()
        self._saved_settings: dict[str, Any] = {}
        self._vec_statistics: dict[str, Any] | None = None
        self._learning_rate_samples: list[float] | None = None
        # While callbacks are replayed, `num_timesteps` lags behind the steps that θ has seen.
        self.true_timesteps: int | None = None

    def vec_normalize_statistics(self) -> dict[str, Any] | None:
        """Those of the VecNormalize that θ was trained under, if any. They are saved with the model."""
        if self._n_updates and self._vec_statistics is None:
            return None
        return vec_statistics(self._vec_normalize_env) or self._vec_statistics

    def _restore_vec_statistics(self) -> None:
        """Give a newly attached VecNormalize the statistics that belong to θ."""
        if self._vec_statistics is not None and vec_statistics(self._vec_normalize_env) is not None:
            vars(self._vec_normalize_env).update(copy.deepcopy(self._vec_statistics))

    @classmethod
    def _family(cls) -> str:
        return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_pes."))

    def _check_stamp(self) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This model has format_version={self.format_version}; upgrade sb3_pes, which reads {FORMAT_VERSION}"
            )
        if self.algorithm != self._family():
            raise ValueError(
                f"This file holds a {self.algorithm} model: open it with {self.algorithm}.load, not {self._family()}.load"
            )
        for name, saved in self._saved_settings.items():
            if getattr(self, name) != saved:
                raise ValueError(f"This model was trained with {name}={saved!r}, which can't become {getattr(self, name)!r}")

    def save(
        self, path: str | Path | io.BufferedIOBase, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save the whole training state. A file at `path` is replaced only once the new one is complete."""
        stored = copy.copy(self)
        stored._saved_settings = {name: getattr(self, name) for name in self.fixed_settings}
        stored._vec_statistics = self.vec_normalize_statistics()
        stored.num_timesteps, stored.true_timesteps = self.true_timesteps or self.num_timesteps, None
        stored._learning_rate_samples = sample_schedule(self.learning_rate)
        stored.policy_class = next(
            (name for name, cls in self.policy_aliases.items() if cls is self.policy_class), self.policy_class
        )
        if not isinstance(path, str | Path):
            return BaseAlgorithm.save(stored, path, exclude, include)
        target = Path(path) if Path(path).suffix else Path(f"{path}.zip")
        # Zip files are written in many small seeks, which are cheaper in memory.
        BaseAlgorithm.save(stored, buffer := io.BytesIO(), exclude, include)
        with replacing(target) as file:
            file.write(buffer.getbuffer())

    @classmethod
    def setting_names(cls) -> set[str]:
        owners = [base for base in cls.__mro__ if issubclass(base, PersistentAlgorithm) and "__init__" in vars(base)]
        names = {name for base in owners for name in inspect.signature(base.__init__).parameters}
        return names - {"self", "kwargs", "policy", "env", "_init_setup_model"}

    @classmethod
    def load(
        cls,
        path: str | Path | io.BufferedIOBase,
        env: Any = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Open a saved model, as SB3 does. Keyword arguments replace its settings and are checked like new ones."""
        if kwargs:
            checks.known(cls.__name__, kwargs, cls.setting_names())
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
        env = None if env is None else maybe_make_env(env, verbose=0)
        device = "cpu" if device == "auto" else device
        objects, lost = read_objects(path, (custom_objects or {}) | kwargs)
        if lost_schedule := lost.pop("learning_rate", None):
            objects["learning_rate"] = None
        for name, reason in lost.items():
            raise ValueError(f"This model's {name} needs {reason} Or replace it whole: custom_objects={{{name!r}: ...}}.")
        model = super().load(path, env, device, objects, print_system_info, force_reset, **kwargs)
        if lost_schedule:
            model._replace_lost_schedule()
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
