"""What a study consists of, and its file format."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sb3_pes import checks
from sb3_pes.zoo import ALGORITHMS
from sb3_pes.zoo.config import check_entries, default_config, find_config, read_mapping


@dataclass(frozen=True)
class Configuration:
    """One zoo command, less its seed. It holds the hyperparameters themselves, so a worker needs no file."""

    name: str
    algo: str
    env: str
    hyperparams: dict[str, Any]
    gym_packages: list[str] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.env

    @property
    def slug(self) -> str:
        return re.sub(r"[^\w.=+-]+", "_", self.name).strip("._") or "_"


@dataclass(frozen=True)
class Run:
    configuration: Configuration
    seed: int
    eval_episodes: int

    def __str__(self) -> str:
        return f"{self.configuration.name} on {self.configuration.env}, seed {self.seed}"

    def folder(self, root: Path) -> Path:
        """An ordinary zoo run folder, whose experiment id is the seed plus one."""
        each = self.configuration
        return root / each.slug / each.algo / f"{each.env.replace('/', '-')}_{self.seed + 1}"

    def signature(self) -> str:
        return yaml.safe_dump(asdict(self))


def configure(
    name: str,
    env: str,
    algo: str,
    conf_file: str | Path | None = None,
    hyperparams: dict[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
) -> Configuration:
    """The entry for `env` in `conf_file`, or in the algorithm's default file, with `hyperparams` on top."""
    checks.one_of(f"The algo of {name!r}", algo, ALGORITHMS)
    if not isinstance(hyperparams or {}, dict):
        raise ValueError(f"The hyperparams of {name!r} must map settings to values, got {hyperparams!r}")
    path = default_config(algo, hyperparams) if conf_file is None else find_config(conf_file)
    check_entries(path)
    entries = read_mapping(path)
    if env not in entries and "default" not in entries:
        raise ValueError(f"{path} has no entry for {env} and no default")
    settings = entries[env if env in entries else "default"] | (hyperparams or {})
    settings["n_timesteps"] = checks.count(f"The n_timesteps of {name!r}", settings.get("n_timesteps"))
    return Configuration(name, algo, env, settings, list(gym_packages))


def _only_keys(what: str, mapping: Any, required: set[str], optional: set[str]) -> None:
    if not isinstance(mapping, dict) or not required <= mapping.keys() <= required | optional:
        found = list(mapping) if isinstance(mapping, dict) else mapping
        raise ValueError(f"{what} needs the keys {sorted(required)} and may have {sorted(optional)}, got {found!r}")


def _as_list(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def read_study(path: Path) -> list[Configuration]:
    """Every configuration of a study file on every one of its envs."""
    study = read_mapping(path)
    _only_keys(str(path), study, {"envs", "configurations"}, {"gym_packages"})
    if not isinstance(study["configurations"], dict):
        raise ValueError(f"In {path}, configurations must map names to settings, got {study['configurations']!r}")
    if not study["envs"] or not study["configurations"]:
        raise ValueError(f"{path} needs at least one env and one configuration")
    configurations = []
    for name, entry in study["configurations"].items():
        _only_keys(f"In {path}, {name!r}", entry, {"algo"}, {"conf_file", "hyperparams"})
        if entry.get("conf_file") and (beside := path.parent / entry["conf_file"]).is_file():
            entry["conf_file"] = beside
        packages = _as_list(study.get("gym_packages"))
        configurations += [configure(str(name), env, **entry, gym_packages=packages) for env in _as_list(study["envs"])]
    return configurations
