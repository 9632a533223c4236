"""Finding hyperparameter files, and reading their values as people type them."""

import re
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).parent.parent
# A wheel carries hyperparams/ inside the package; a checkout has it alongside.
_ROOT = _PACKAGE if (_PACKAGE / "hyperparams").is_dir() else _PACKAGE.parent

_SCIENTIFIC = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


def packaged(name: str) -> Path:
    return _ROOT / "hyperparams" / name


def default_config(algo: str, overrides: dict[str, Any] | None) -> Path:
    suffix = "_action" if algo in ("pes", "slpg") and (overrides or {}).get("exploration") == "action" else ""
    return packaged(f"{algo}{suffix}.yml")


def find_config(path: str | Path) -> Path:
    """`path`, or else the shipped file of that name, so that hyperparams/paper/… works from any folder."""
    return _ROOT / path if not Path(path).exists() and (_ROOT / path).is_file() else Path(path)


def as_meant(value: Any) -> Any:
    """YAML reads `1e-3`, `2e6` and `None` as text."""
    if isinstance(value, dict):
        return {key: as_meant(each) for key, each in value.items()}
    if isinstance(value, list):
        return [as_meant(each) for each in value]
    if isinstance(value, str) and _SCIENTIFIC.fullmatch(value):
        return int(number) if (number := float(value)).is_integer() else number
    return None if isinstance(value, str) and value == "None" else value


def read_saved(path: Path) -> Any:
    """A file that the zoo wrote into a run folder. It holds Python objects; like the model beside it, it is trusted."""
    return yaml.load(path.read_bytes(), Loader=yaml.UnsafeLoader)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would silently keep the last. A study's names stay as they were typed."""

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        for index, (key, value) in enumerate(node.value):
            if key.value == "configurations" and isinstance(value, yaml.MappingNode):
                for name, _ in value.value:
                    name.tag = name.tag if name.value == "<<" else self.DEFAULT_SCALAR_TAG
            if key.value in keys[:index] and key.value != "<<":
                raise ValueError(f"{key.value!r} is given twice in {self.name}, again on line {key.start_mark.line + 1}")
        return node


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8") as file:
            content = as_meant(yaml.load(file, _Loader))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} must be saved as UTF-8 text") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a YAML mapping, got {content!r}")
    return content


def check_entries(path: Path) -> None:
    for env_id, entry in read_mapping(path).items():
        if not isinstance(entry, dict):
            raise ValueError(
                f"In {path}, {env_id!r} must be an env id or 'default', with settings indented below it; got {entry!r}"
            )
