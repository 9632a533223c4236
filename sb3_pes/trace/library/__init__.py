"""What the tracer knows of NumPy, `math`, the built-ins, random generators and MuJoCo. Importing it fills the table."""

from sb3_pes.trace.library import (  # noqa: F401
    arrays,
    containers,
    elementwise,
    indexing,
    numerics,
    operators,
    python,
    randomness,
)
from sb3_pes.trace.library.table import TABLE, is_harmless, is_pure

__all__ = ["TABLE", "is_harmless", "is_pure"]
