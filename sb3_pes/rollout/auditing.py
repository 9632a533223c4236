"""Which steps of a batch the audit replays. They are reached by playing their episodes again from the start."""

from collections.abc import Callable, Mapping
from typing import SupportsInt

import numpy as np

from sb3_pes.sim.audit import Audit
from sb3_pes.sim.simulation import Snapshot

# An iteration costs about this many nanoseconds besides its steps.
_ITERATION_COST = 3e5
# A reward this far outside those audited so far, as a share of their range, doesn't wait for its turn.
_NOVELTY = 0.1
_MAX_DEBT_IN_REPLAYS = 100
_LANES = 8


class Auditor:
    """:param play_on: takes rows from one number of steps played to another"""

    def __init__(self, audit: Audit, play_on: Callable[[np.ndarray, np.ndarray, np.ndarray], None]) -> None:
        self._simulation, self._audit, self._play_on = audit.simulation, audit, play_on
        self._lowest, self._highest = np.inf, -np.inf

    def _choose(self, rng: np.random.Generator, totals: Mapping[str, np.ndarray]) -> dict[int, set[int]]:
        """Rows, each with its steps."""
        audit, arrays, last = self._audit, self._simulation.arrays, totals["length"] - 1
        if self._simulation.may_fault and arrays["fault"].any():
            faulty = int(arrays["fault"].argmax())
            return {faulty: {int(last[faulty])}}
        low, high = int(totals["lowest"].argmin()), int(totals["highest"].argmax())
        lowest, highest, margin = totals["lowest"][low], totals["highest"][high], _NOVELTY * (self._highest - self._lowest)
        is_novel = lowest < self._lowest - margin or highest > self._highest + margin
        if audit.budget < (-_MAX_DEBT_IN_REPLAYS * audit.replay_cost if is_novel else 0):
            return {}
        self._lowest, self._highest = min(lowest, self._lowest), max(highest, self._highest)
        steps: list[tuple[SupportsInt, SupportsInt]] = [(low, totals["lowest_at"][low]), (high, totals["highest_at"][high])]
        if audit.budget >= 0:
            farthest = totals["obs_squares"].sum(axis=1).argmax()
            for row in (last.argmin(), arrays["terminated"].argmax(), farthest, *rng.integers(len(last), size=3)):
                steps += [(row, last[row]), (row, rng.integers(last[row] + 1))]
        chosen: dict[int, set[int]] = {}
        for index, step in steps:
            chosen.setdefault(int(index), set()).add(int(step))
        return chosen

    def review(
        self, rng: np.random.Generator, totals: Mapping[str, np.ndarray], start: Snapshot, env_indices: np.ndarray
    ) -> None:
        """Raises `AuditError` on a difference. The simulation's rows and the totals are used up."""
        simulation, audit = self._simulation, self._audit
        chosen = self._choose(rng, totals)
        audit.earn(totals["length"].sum(), _ITERATION_COST)
        if not chosen:
            return
        queues, played = {row: sorted(chosen[row]) for row in sorted(chosen)}, np.zeros(len(env_indices))
        simulation.restore(start)
        while queues:
            ids, steps = np.array(list(queues), np.int32), np.array([queue.pop(0) for queue in queues.values()])
            width = _LANES if simulation.name == "compiled" else len(ids)
            audit.budget -= (steps - played[ids]).max() * audit.step_cost * width
            self._play_on(ids, played[ids], steps)
            before, played[ids] = simulation.snapshot(), steps + 1
            self._play_on(ids, steps, steps + 1)
            for row in ids.tolist():
                audit.check_step(row, env_indices[row], before)
            queues = {row: queue for row, queue in queues.items() if queue}
        if simulation.resets_itself:
            for row in list(chosen)[-2:]:
                audit.check_reset(row, env_indices[row], simulation.before_reset["streams"], start)
