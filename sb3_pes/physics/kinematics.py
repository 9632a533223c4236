"""Where each body is and how it moves: `mj_kinematics`, `mj_comPos` and `mj_comVel` [Computation: Stages].

Vectors have the world's axes, but are measured from `origin`, which travels with the first body that moves.
That keeps rounding errors small however far the robot goes. MuJoCo's `subtree_com` serves the same end.
"""

import numpy as np

from sb3_pes.physics.algebra import axis_quaternion, cross, cross_motion, eye, quaternion_product, unit, vector, zeros
from sb3_pes.physics.joints import JOINTS, Axes, Frame, Moved, coordinates
from sb3_pes.physics.parameters import BALL, FREE, HINGE, Parameters, State


class Kinematics:
    """Lists by link have one entry for each degree of freedom, and a last one, at −1, for whatever doesn't move."""

    def __init__(self, model: Parameters, state: State) -> None:
        self.model, self.state = model, state
        # Next to the world, bodies are placed in its coordinates. The origin is subtracted last, so that it cancels exactly.
        absolute: dict[int, Moved] = {0: (Frame(zeros(3), eye(3)), [])}
        for body, parent in list(enumerate(model.body_parentid))[1:]:
            if model.link_of(parent) < 0:
                absolute[body] = self._place(body, absolute[parent][0])
        frame, axes = absolute[model.dof_bodyid[0]]
        self.origin = frame.position if axes[-1].anchor is None else axes[-1].anchor
        self.frames: list[Frame] = []
        self._axes: list[Axes] = []
        for body, parent in enumerate(model.body_parentid):
            frame, axes = self._from_origin(*absolute[body]) if body in absolute else self._place(body, self.frames[parent])
            self.frames.append(frame)
            self._axes += axes
        self.cdof = np.array([self._cdof(axis, anchor) for directions, anchor in self._axes for axis in directions])
        self.velocities = self.motions(state.qvel)
        self.bias_accelerations = self._bias_accelerations()

    def _place(self, body: int, parent: Frame) -> Moved:
        model, state, axes = self.model, self.state, []
        if (mocap := model.body_mocapid[body]) >= 0:
            return parent.child(state.mocap_pos[mocap], unit(state.mocap_quat[mocap])), []
        frame = parent.child(model.body_pos[body], model.body_quat[body])
        for joint in model.joints_of(body):
            frame, more = JOINTS[model.jnt_type[joint]].move(model, joint, frame, coordinates(model, joint, state.qpos))
            axes += more
        return frame, axes

    def _from_origin(self, frame: Frame, axes: list[Axes]) -> Moved:
        shifted = [Axes(directions, None if anchor is None else anchor - self.origin) for directions, anchor in axes]
        return Frame(frame.position - self.origin, frame.rotation), shifted

    @staticmethod
    def _cdof(axis: np.ndarray, anchor: np.ndarray | None) -> np.ndarray:
        return np.concatenate([zeros(3), axis] if anchor is None else [axis, cross(anchor, axis)])

    def motions(self, rates: np.ndarray) -> list[np.ndarray]:
        """Each link's motion for these rates of the degrees of freedom."""
        motions = [zeros(6)] * (self.model.nv + 1)
        for dof, parent in enumerate(self.model.dof_parentid):
            motions[dof] = motions[parent] + self.cdof[dof] * rates[dof]
        return motions

    def _bias_accelerations(self) -> list[np.ndarray]:
        """Each link's acceleration at `qacc` = 0: the sum of `cdof_dot` times `qvel`."""
        accelerations, first = [zeros(6)] * (self.model.nv + 1), 0
        for directions, _ in self._axes:
            dofs, parent = slice(first, first + len(directions)), self.model.dof_parentid[first]
            own_motion = self.state.qvel[dofs] @ self.cdof[dofs]
            accelerations[dofs.stop - 1] = accelerations[parent] + cross_motion(self.velocities[parent], own_motion)
            first = dofs.stop
        return accelerations

    def project(self, wrenches: list[np.ndarray]) -> np.ndarray:
        """Wrenches by link, as forces on the degrees of freedom."""
        totals, forces = list(wrenches), zeros(self.model.nv)
        for dof, parent in reversed(list(enumerate(self.model.dof_parentid))):
            forces[dof] = self.cdof[dof] @ totals[dof]
            totals[parent] = totals[parent] + totals[dof]
        return forces

    def jacobian(self, body: int, wrenches: np.ndarray) -> np.ndarray:
        """A row for each wrench on the body: its forces on the degrees of freedom (`mj_jac`)."""
        rows, dofs = zeros(len(wrenches), self.model.nv), self.model.dofs_above(self.model.link_of(body))
        if dofs:
            rows[:, dofs] = wrenches @ self.cdof[dofs].T
        return rows

    def frame_of(self, kind: str, index: int) -> Frame:
        """Of a "geom" or a "site", or of a "body"'s inertia."""
        return self.frames[self.body_of(kind, index)].child(*self.model.local_frame(kind, index))

    def body_of(self, kind: str, index: int) -> int:
        return index if kind == "body" else int(getattr(self.model, f"{kind}_bodyid")[index])

    def quaternion(self, body: int) -> np.ndarray:
        """`xquat`. Only some sensors and welds need it."""
        model, state = self.model, self.state
        if body == 0 or model.body_mocapid[body] >= 0:
            return unit(state.mocap_quat[model.body_mocapid[body]]) if body else vector(1.0, 0.0, 0.0, 0.0)
        quaternion = quaternion_product(self.quaternion(model.body_parentid[body]), model.body_quat[body])
        for joint in model.joints_of(body):
            position = coordinates(model, joint, state.qpos)
            if model.jnt_type[joint] == FREE:
                quaternion = unit(position[3:])
            elif model.jnt_type[joint] == BALL:
                quaternion = quaternion_product(quaternion, unit(position))
            elif model.jnt_type[joint] == HINGE:
                quaternion = quaternion_product(quaternion, axis_quaternion(model.jnt_axis[joint], position[0]))
        return quaternion
