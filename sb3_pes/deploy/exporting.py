"""Writing a controller to a file."""

from pathlib import Path

from sb3_pes import checks
from sb3_pes.algorithms.loop import EpisodicPolicyGradient, check_model
from sb3_pes.deploy.description import describe, to_json
from sb3_pes.deploy.to_c import to_c
from sb3_pes.files import replacing

PRECISIONS = ("float", "double")


def export(
    model: EpisodicPolicyGradient,
    path: str | Path,
    precision: str = "float",
    name: str | None = None,
    control_period: float | None = None,
) -> None:
    """Write the noise-free controller, from raw observation to clipped action, as .onnx, .h or .json.

    Raises ValueError, and writes nothing, if the file could not be faithful.

    :param precision: "float" or "double", for .onnx and .h
    :param name: the prefix of the header's identifiers; by default the file's name
    :param control_period: the seconds between two actions; by default the env's `dt`
    """
    check_model(model)
    path, precision = Path(path), checks.one_of("precision", precision, PRECISIONS)
    suffix, description = checks.one_of("The file's suffix", path.suffix.lower(), (".onnx", ".h", ".json")), describe(model)
    if control_period is not None:
        description["control_period"] = checks.positive("control_period", control_period)
    if suffix == ".json":
        content = to_json(description)
    elif suffix == ".h":
        content = to_c(description, precision, name or path.stem)
    else:
        from sb3_pes.deploy.to_onnx import to_onnx  # slow to import, and training never needs it

        content = to_onnx(description, precision)
    with replacing(path) as file:
        file.write(content)
