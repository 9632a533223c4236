"""A model as the formulas read it, and the state that they start from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sb3_pes.physics.algebra import vector, without_dust, zeros

FREE, BALL, SLIDE, HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "BALL", "SLIDE", "HINGE"))
EULER, RK4, IMPLICITFAST = (int(getattr(mujoco.mjtIntegrator, f"mjINT_{name}")) for name in ("EULER", "RK4", "IMPLICITFAST"))

_GEOMETRY = ("_pos", "_ipos", "_quat", "_iquat", "_axis")


def is_on(model: Any, *flags: str) -> bool:
    """Whether none of these features is disabled [XML reference: option/flag]."""
    return not any(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")) for flag in flags)


class Parameters:
    """`MjModel`'s fields under their names. Real numbers are scalars of the graph: constants, or symbols if they vary.

    :param varying: the fields of which each simulation has its own, such as "body_mass" and "opt.gravity"
    """

    def __init__(self, struct: Any, varying: Mapping[str, np.ndarray]) -> None:
        self.real, self._varying = struct, varying

    def __getattr__(self, name: str) -> Any:
        value = self._varying[name] if name in self._varying else getattr(self.real, name)
        if name == "opt":
            value = Parameters(value, {key.removeprefix("opt."): each for key, each in self._varying.items()})
        elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
            value = without_dust(value.astype(object)) if name.endswith(_GEOMETRY) else value.astype(object)
        setattr(self, name, value)
        return value

    def joints_of(self, body: int) -> range:
        return range(self.body_jntadr[body], self.body_jntadr[body] + self.body_jntnum[body])

    def link_of(self, body: int) -> int:
        """The last degree of freedom that moves the body, or −1. Bodies that share it move as one link."""
        weld = self.body_weldid[body]
        return int(self.body_dofadr[weld] + self.body_dofnum[weld] - 1) if self.body_dofnum[weld] else -1

    def dofs_above(self, link: int) -> list[int]:
        """Those that move a link."""
        return [] if link < 0 else [*self.dofs_above(int(self.dof_parentid[link])), link]

    def local_frame(self, kind: str, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The position and the quaternion of a "geom", a "site" or a "body"'s inertia, in its body's frame.

        MuJoCo goes by the `sameframe` flags, so an edit that contradicts them has no effect.
        """
        body = index if kind == "body" else getattr(self, f"{kind}_bodyid")[index]
        prefix = "body_i" if kind == "body" else f"{kind}_"
        own = getattr(self, f"{prefix}pos")[index], getattr(self, f"{prefix}quat")[index]
        match mujoco.mjtSameFrame(getattr(self, f"{kind}_sameframe")[index]):
            case mujoco.mjtSameFrame.mjSAMEFRAME_BODY:
                return zeros(3), vector(1.0, 0.0, 0.0, 0.0)
            case mujoco.mjtSameFrame.mjSAMEFRAME_BODYROT:
                return own[0], vector(1.0, 0.0, 0.0, 0.0)
            case mujoco.mjtSameFrame.mjSAMEFRAME_INERTIA:
                return self.local_frame("body", body)
            case mujoco.mjtSameFrame.mjSAMEFRAME_INERTIAROT:
                return own[0], self.local_frame("body", body)[1]
        return own


class State(NamedTuple):
    """`MjData`'s inputs [Computation: The State]."""

    time: Any
    qpos: np.ndarray
    qvel: np.ndarray
    act: np.ndarray
    qacc_warmstart: np.ndarray
    ctrl: np.ndarray
    qfrc_applied: np.ndarray
    xfrc_applied: np.ndarray
    mocap_pos: np.ndarray
    mocap_quat: np.ndarray
