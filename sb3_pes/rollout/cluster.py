"""The optional connection to a Ray cluster. Nothing here starts one: a bare `ray.init()` would open ports."""

import os
import socket
import sys
from typing import Any

_SECONDS_TO_ANSWER = 5


def is_configured() -> bool:
    """Whether the user has initialised Ray or named a cluster."""
    return bool(os.environ.get("RAY_ADDRESS")) or ("ray" in sys.modules and sys.modules["ray"].is_initialized())


def _check_answers(address: str) -> None:
    """Ray would try a dead address for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdigit()):
        raise ValueError(f"A Ray cluster's address must be HOST:PORT or 'auto', got {address!r}")
    socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_ANSWER).close()


def connect(address: str = "auto") -> Any:
    """The `ray` module, connected. "auto" is `RAY_ADDRESS`, or else a cluster that is running on this machine."""
    try:
        import ray
        from ray._private.services import get_ray_address_from_environment
    except ImportError as error:
        raise ImportError("This needs Ray: install sb3_pes with its `ray` extra.") from error
    if ray.is_initialized():
        return ray
    try:
        address = get_ray_address_from_environment(address, None) if address == "auto" else address
        _check_answers(address)
    except OSError as error:
        where = "is running on this machine" if address == "auto" else f"answers at {address}"
        raise ConnectionError(f"No Ray cluster {where}. Start one, or leave out --ray and RAY_ADDRESS.") from error
    ray.init(address)
    return ray
