"""Writing a file so that a kill leaves the earlier one whole."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from io import BufferedWriter
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BufferedWriter]:
    """A new file that takes `path`'s place only once it is complete."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
