"""The constrained acceleration, by Newton's method: `mj_fwdConstraint` [Computation: Reduced primal problem, Algorithms].

Each pass replaces every law by its tangent and solves the result exactly. The answer stands once the laws agree with
their tangents there, so it doesn't depend on the first guess.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.scalars import both, clip, either, loop, maximum, negate, repeat, when, where
from sb3_pes.jit.tables import AnyLaneList, Catalog, Table
from sb3_pes.physics.algebra import is_zero, select, symmetric, weighted_gram
from sb3_pes.physics.constraints import Block
from sb3_pes.physics.contacts import MAX_BETWEEN_LINKS, Contacts
from sb3_pes.physics.inertia import Factorization, Metric
from sb3_pes.physics.kinematics import Kinematics

MAX_PASSES = 50
# How far a law may be from its tangent, as an acceleration, relative to the reference.
_TOLERANCE = 1e-9
# Full steps are quickest at first, but they can cycle.
_FULL_STEPS = 3
_MAX_LINE_PASSES = 12
_LOWER = np.tril_indices(6)


class LinearSystem:
    """(metric + Σ stiffness · row rowᵀ) x = forces + Σ force · row. Rows across the tree go in by Sherman and Morrison."""

    def __init__(self, graph: Graph, kinematics: Kinematics, metric: Metric, forces: np.ndarray, capacity: int) -> None:
        self._graph, self._kinematics, self._capacity = graph, kinematics, capacity
        self.links, self.diagonal, self.forces = list(metric.links), metric.diagonal.copy(), forces.copy()
        self._rows, self._has_rows = AnyLaneList(graph, capacity), False

    def add_row(self, row: np.ndarray, stiffness: Scalar, force: Scalar) -> None:
        if not is_zero([stiffness, force]):
            self._has_rows = True
            when(either(stiffness, force), lambda: self._rows.append(row=row, stiffness=stiffness, force=force))

    def add_anywhere(self, row: np.ndarray, stiffness: Scalar, force: Scalar) -> None:
        """Outside loops, a row on one degree of freedom can go straight onto the diagonal."""
        if sum(not is_zero(entry) for entry in row) > 1:
            return self.add_row(row, stiffness, force)
        self.diagonal, self.forces = self.diagonal + row * row * stiffness, self.forces + row * force
        return None

    def add_rows(self, rows: np.ndarray, stiffness: np.ndarray, forces: np.ndarray) -> None:
        """One step of LDLᵀ at a time parts a block into rows that are independent of each other."""
        least = stiffness.trace() * 1e-12
        while len(rows):
            pivot = stiffness[0, 0]
            shares = stiffness[1:, 0] * where(pivot > least, 1.0 / pivot, 0.0)
            self.add_row(rows[0] + (shares @ rows[1:] if len(shares) else 0.0), pivot, forces[0])
            rows, forces = rows[1:], forces[1:] - shares * forces[0]
            stiffness = stiffness[1:, 1:] - np.outer(shares, stiffness[0, 1:])

    def solve(self, wrenches: list[np.ndarray]) -> np.ndarray:
        factorization = Factorization(self._kinematics, Metric(self.links, self.diagonal))
        responses = Table(self._graph, self._capacity, changes=True)
        responses.declare(response=self.forces, gain=0.0)

        def take_in(index: Scalar, x: np.ndarray) -> list[np.ndarray]:
            def correct(earlier: Scalar, response: np.ndarray) -> list[np.ndarray]:
                known = responses.get(earlier)
                return [response - known.response * (known.gain * (known.response @ new.row))]

            new = self._rows.rows.get(index)
            [response] = repeat(self._graph, index, correct, [factorization.solve(new.row)])
            share = 1.0 / (1.0 + new.stiffness * (new.row @ response))
            responses.put(index, response=response, gain=new.stiffness * share)
            return [x + response * ((new.force - new.stiffness * (new.row @ x)) * share)]

        x = factorization.solve(self.forces, wrenches)
        return repeat(self._graph, self._rows.count, take_in, [x])[0] if self._has_rows else x


class Acceleration:
    """A `qacc`, ready to be put into blocks."""

    def __init__(self, graph: Graph, kinematics: Kinematics, links: list[int], qacc: np.ndarray) -> None:
        self.qacc, self.motions = qacc, kinematics.motions(qacc)
        self._of_links = Catalog(graph, [{"motion": self.motions[link]} for link in links]) if links else None

    def excess(self, block: Block) -> np.ndarray:
        is_by_dof = block.link is None or self._of_links is None
        return block.jacobian @ (self.qacc if is_by_dof else self._of_links[block.link].motion) - block.aref  # type: ignore[index]


class Problem:
    """Minimise ½ xᵀ M x − x · (the smooth forces) + Σ s(J x − aref).

    :param wrenches: the smooth forces that act on links, beside the `forces` on degrees of freedom
    :param links: those that can touch the world
    """

    def __init__(
        self,
        graph: Graph,
        kinematics: Kinematics,
        mass: Metric,
        forces: np.ndarray,
        wrenches: list[np.ndarray],
        blocks: list[Block],
        contacts: list[Contacts],
        links: list[int],
    ) -> None:
        self._graph, self._kinematics, self._mass, self._forces, self._wrenches = graph, kinematics, mass, forces, wrenches
        self.blocks, self.contacts, self._links = blocks, contacts, links
        self._capacity = len(blocks) + sum(MAX_BETWEEN_LINKS * each.condim for each in contacts if not each.is_on_world)

    def at(self, qacc: np.ndarray) -> Acceleration:
        return Acceleration(self._graph, self._kinematics, self._links, qacc)

    def _fold(self, visit: Callable[..., list[Any]], sums: Sequence[Any]) -> list[Any]:
        for block in self.blocks:
            sums = visit(block, *sums)
        for contacts in self.contacts:
            sums = contacts.fold(visit, sums)
        return list(sums)

    def _newton_step(self, start: Acceleration) -> np.ndarray:
        def tangent(block: Block) -> tuple[np.ndarray, np.ndarray]:
            """The law near `start`, as its stiffness and its force at qacc = 0."""
            excess = start.excess(block)
            force, stiffness = block.law(excess)
            return stiffness, force + stiffness @ (excess + block.aref)

        def add_contact(block: Block) -> list[Any]:
            stiffness, force = tangent(block)
            if block.link is None:
                system.add_rows(block.jacobian, stiffness, force)
            else:
                old, added = loaded.get(block.link), weighted_gram(block.jacobian, stiffness)
                loaded.put(block.link, inertia=old.inertia + added[_LOWER], wrench=old.wrench + force @ block.jacobian)
            return []

        system = LinearSystem(self._graph, self._kinematics, self._mass, self._forces, self._capacity)
        loaded, wrenches = Table(self._graph, len(self._links), changes=True), list(self._wrenches)
        for block in self.blocks:
            stiffness, force = tangent(block)
            system.add_anywhere(block.jacobian[0], stiffness[0, 0], force[0])
        for place, link in enumerate(self._links):
            loaded.put(place, inertia=system.links[link][_LOWER], wrench=wrenches[link])
        for contacts in self.contacts:
            contacts.fold(add_contact, [])
        for place, link in enumerate(self._links):
            row = loaded.get(place)
            system.links[link], wrenches[link] = _from_lower(row.inertia), row.wrench
        return system.solve(wrenches)

    def _disagrees(self, start: Acceleration, end: Acceleration) -> Scalar:
        def compare(block: Block, worst: Scalar) -> list[Scalar]:
            before, after = start.excess(block), end.excess(block)
            force, stiffness = block.law(before)
            error = block.law(after)[0] - force + stiffness @ (after - before)
            allowed = block.law.weight * (_TOLERANCE + _TOLERANCE * abs(block.aref[0]))
            return [maximum(worst, sum(abs(error)) - allowed)]

        return self._fold(compare, [0.0])[0] > 0.0

    def _line_search(self, start: Acceleration, end: Acceleration, is_needed: Scalar) -> Scalar:
        """The share of the step at which the cost stops falling, by Newton's method within a bracket."""
        step_motions = list(map(np.subtract, end.motions, start.motions, strict=True))
        inertial = self._mass.squared_length(end.qacc - start.qacc, step_motions)

        def search(passes: Scalar, share: Scalar, low: Scalar, high: Scalar, going: Scalar) -> tuple[list[Any], Scalar]:
            def add(block: Block, slope: Scalar, curvature: Scalar, descent: Scalar) -> list[Scalar]:
                before = start.excess(block)
                change = end.excess(block) - before
                (first_force, first_stiffness), (force, stiffness) = block.law(before), block.law(before + change * share)
                first_curvature = change @ (first_stiffness @ change)
                slope += (first_force - force) @ change - first_curvature
                return [slope, curvature + change @ (stiffness @ change), descent + first_curvature]

            slope, curvature, descent = self._fold(add, [inertial * (share - 1.0), inertial, inertial])
            is_done = either(abs(slope) <= descent * 1e-3, both(slope < 0.0, share >= 1.0))
            going = both(both(going, negate(is_done)), passes < _MAX_LINE_PASSES)
            low, high = where(slope < 0.0, share, low), where(slope < 0.0, high, share)
            guess = share - slope / curvature
            guess = where(both(guess > low, guess < high), guess, (low + high) * 0.5)
            return [where(going, guess, share), low, high, going], going

        return clip(loop(search, [1.0, 0.0, 1.0, is_needed], self._graph)[0], 0.0, 1.0)

    def solve(self, guess: np.ndarray) -> tuple[np.ndarray, Scalar]:
        """`qacc`, and whether it has failed to converge."""
        if not self.blocks and not self.contacts:
            return Factorization(self._kinematics, self._mass).solve(self._forces, self._wrenches), False

        def newton_pass(passes: Scalar, qacc: np.ndarray, going: Scalar) -> tuple[list[Any], Scalar]:
            start = self.at(qacc)
            end = self.at(self._newton_step(start))
            unsolved = both(going, self._disagrees(start, end))
            is_careful = both(unsolved, passes >= _FULL_STEPS)
            [share] = when(is_careful, lambda: [self._line_search(start, end, is_careful)], [1.0])
            stepped = select(going, end.qacc + (qacc - end.qacc) * (1.0 - share), qacc)
            return [stepped, unsolved], both(unsolved, passes < MAX_PASSES)

        qacc, unsolved = loop(newton_pass, [guess, True], self._graph)
        return qacc, unsolved


def _from_lower(entries: np.ndarray) -> np.ndarray:
    return symmetric(6, lambda row, column: entries[row * (row + 1) // 2 + column])
