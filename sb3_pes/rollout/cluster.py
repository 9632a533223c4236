"""The optional connection to Ray."""

from typing import Any


def connect(address: str | None = None) -> Any:
    """The `ray` module, connected: to `address`, else to `RAY_ADDRESS` or a running cluster, else to a new local one."""
    try:
        import ray
    except ImportError as error:
        raise ImportError("This needs Ray: install sb3_pes with its `ray` extra.") from error
    if not ray.is_initialized():
        ray.init(address, include_dashboard=False)
    return ray
