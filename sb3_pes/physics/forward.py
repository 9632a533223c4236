"""The model at one state: `mj_forward` [Computation: Stages]."""

import itertools
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.scalars import either, equal, where
from sb3_pes.physics import passive
from sb3_pes.physics.actuation import Actuation
from sb3_pes.physics.algebra import wrench_at, zeros
from sb3_pes.physics.collision import may_touch
from sb3_pes.physics.constraints import Block, joint_constraints
from sb3_pes.physics.contacts import Contacts
from sb3_pes.physics.inertia import link_inertias, mass_matrix
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.pairs import Pair
from sb3_pes.physics.parameters import Parameters, State
from sb3_pes.physics.solver import Problem


class Forward:
    """`needs_mujoco` says where a bound was crossed or the solver failed, so that the results can't be used."""

    def __init__(self, graph: Graph, model: Parameters, pairs: list[Pair], state: State) -> None:
        self.graph, self.model, self.state = graph, model, state

        # Position and velocity
        self.kinematics = kinematics = Kinematics(model, state)
        inertias = link_inertias(kinematics)
        self.mass = mass_matrix(kinematics, inertias)
        self.bias = passive.bias_wrenches(kinematics, inertias)
        self.drags = list(passive.fluid_drag(kinematics))

        # Actuation
        compensation = passive.gravity_compensation(kinematics)
        by_actuators = model.jnt_actgravcomp[model.dof_jntid].astype(float).astype(object)
        self.actuation = Actuation(kinematics, compensation * by_actuators)

        # Acceleration without constraints
        forces = passive.springs_and_dampers(kinematics) + compensation * (1.0 - by_actuators)
        forces = forces + self.actuation.qfrc_actuator + state.qfrc_applied
        wrenches = [-wrench for wrench in self.bias]
        for drag in self.drags:
            wrenches[drag.link] = wrenches[drag.link] + drag.forces @ drag.wrenches
        for body in range(1, model.nbody):
            wrenches[model.link_of(body)] = wrenches[model.link_of(body)] + self._applied_wrench(body)

        # Collision and constraints
        def kind(pair: Pair) -> tuple[bool, int]:
            return pair.is_on_world, pair.condim

        compiled = sorted((pair for pair in pairs if pair.is_compiled), key=kind)
        links = sorted({max(pair.links) for pair in compiled if pair.is_on_world})
        contacts = [Contacts(graph, kinematics, list(group), links) for _, group in itertools.groupby(compiled, kind)]
        self.needs_mujoco = may_touch(graph, kinematics, [pair for pair in pairs if not pair.is_compiled])
        self._problem = Problem(graph, kinematics, self.mass, forces, wrenches, joint_constraints(kinematics), contacts, links)
        self.qacc, has_failed = self._problem.solve(state.qacc_warmstart)
        for doubt in (has_failed, *(each.doubt for each in contacts)):
            self.needs_mujoco = either(self.needs_mujoco, doubt)

    def _applied_wrench(self, body: int) -> np.ndarray:
        applied = self.state.xfrc_applied[body]
        return wrench_at(self.kinematics.frame_of("body", body).position, applied[:3], applied[3:])

    def sum_over_contacts(self, term: Any, zero: np.ndarray) -> np.ndarray:
        """Σ `term(block, its forces)`"""
        solution = self._problem.at(self.qacc)

        def add(block: Block, total: np.ndarray) -> list[np.ndarray]:
            return [total + term(block, block.law(solution.excess(block))[0])]

        for contacts in self._problem.contacts:
            [zero] = contacts.fold(add, [zero])
        return zero

    def external_wrenches(self) -> np.ndarray:
        """On each body, from contacts and `xfrc_applied`: `cfrc_ext`, about the origin."""
        bodies = range(self.model.nbody)

        def on_bodies(block: Block, forces: np.ndarray) -> np.ndarray:
            return np.outer([side_of(block, body) * (body > 0) for body in bodies], forces @ block.contact.wrenches)

        return self.sum_over_contacts(on_bodies, np.array([self._applied_wrench(body) * (body > 0) for body in bodies]))

    def constraint_forces(self) -> np.ndarray:
        """`qfrc_constraint`"""
        solution, model = self._problem.at(self.qacc), self.model
        total = sum((each.law(solution.excess(each))[0] @ each.jacobian for each in self._problem.blocks), zeros(model.nv))
        wrenches = [zeros(6)] * (model.nv + 1)
        for body, wrench in enumerate(self.external_wrenches()):
            wrenches[model.link_of(body)] = wrenches[model.link_of(body)] + wrench - self._applied_wrench(body)
        return total + self.kinematics.project(wrenches)


def side_of(block: Block, body: int) -> Scalar:
    """1 if the body is the contact's second, which the normal pushes; −1 if it is the first; and else 0."""
    first, second = block.contact.bodies
    return where(equal(second, float(body)), 1.0, where(equal(first, float(body)), -1.0, 0.0))
