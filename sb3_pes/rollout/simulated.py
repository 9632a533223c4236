"""Episodes on a batched simulation, all at once. Where policy, physics and task all compile, they are one kernel."""

import math
from functools import partial

import numpy as np
import torch as th

from sb3_pes.jit.arrays import traced
from sb3_pes.jit.dense import dense
from sb3_pes.jit.draws import STREAM_SIZE, fresh_streams
from sb3_pes.jit.kernel import TracedRows
from sb3_pes.jit.maths import tanh
from sb3_pes.jit.pipeline import Pipeline, Rows, Stage
from sb3_pes.jit.scalars import maximum
from sb3_pes.policy.controller import Array, Controller, DenseNetwork, Layer, Normalizer, action_numbers
from sb3_pes.policy.white_noise import WhiteNoise
from sb3_pes.rollout.auditing import Auditor
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings, Steps, check_finite, moments
from sb3_pes.sim.audit import Audit
from sb3_pes.sim.simulation import Simulation, Snapshot
from sb3_pes.trace.extras import LazyList

# A kernel keeps each lane's θ on its stack. Larger networks are matrix products in NumPy.
_MAX_TRACED_PARAMETERS = 50_000
_ACTIVATIONS = {"identity": lambda x: x, "tanh": tanh, "relu": lambda x: maximum(x, 0.0)}
# About this many nanoseconds pass between returns to Python, which is when Ctrl-C is seen.
_NANOSECONDS_PER_CALL = 5e7

# Each episode's totals, and what they start from.
_TOTALS = {"return": 0, "discounted_return": 0, "discount": 1, "length": 0, "going": 1, "stop": math.inf}
_TOTALS |= {"lowest": math.inf, "lowest_at": 0, "highest": -math.inf, "highest_at": 0}


def _draw(size: int, noise: WhiteNoise, rows: TracedRows) -> None:
    rows["z"] = (rows["sign"][:, None] * noise.scale) * rows.draw("noise.streams", size, noise.distribution, *noise.parameters)
    rows.record("noise", rows["length"], rows["z"])


def _compiled_layer(rows: TracedRows, layer: Layer, first: int, inputs: Array) -> Array:
    values = dense(rows, "theta", first, inputs[0].tolist(), layer.n_outputs, layer.has_bias, _ACTIVATIONS[layer.activation])
    return traced(np.array([values], object))


def _decide(controller: Controller, shared_theta: bool, noisy: bool, rows: Rows) -> None:
    law = controller.law(rows["theta"][0] if shared_theta else rows["theta"])
    if isinstance(rows, TracedRows) and isinstance(controller.network, DenseNetwork):
        layers = controller.network.layers
        firsts = np.cumsum([0, *(each.n_parameters for each in layers)]).tolist()
        law = law._replace(layers=[partial(_compiled_layer, rows, *each) for each in zip(layers, firsts, strict=False)])
    if law.normalizer is not None:
        law = law._replace(normalizer=Normalizer(rows["mean"], rows["scale"], rows["limit"]))
    decision = law.decide(rows["obs"], rows["memory"], rows["sigma"] * rows["z"] if noisy else None)
    rows["input"], rows["memory"] = action_numbers(controller.action_space, decision.outputs), decision.state
    centred = decision.features if law.normalizer is None else decision.features - rows["mean"]
    rows["obs_sum"], rows["obs_last"] = rows["obs_sum"] + centred, centred
    rows["obs_squares"] = rows["obs_squares"] + centred * centred
    if noisy:
        rows.record("inputs", rows["length"], decision.inputs)


def _tally(noisy: bool, rows: Rows) -> None:
    reward = rows["reward"]
    if noisy:
        rows.record("rewards", rows["length"], reward)
    for name, is_record in (("lowest", reward < rows["lowest"]), ("highest", reward > rows["highest"])):
        rows[name] = np.where(is_record, reward, rows[name])
        rows[f"{name}_at"] = np.where(is_record, rows["length"], rows[f"{name}_at"])
    rows["return"] = rows["return"] + reward
    rows["discounted_return"] = rows["discounted_return"] + rows["discount"] * reward
    rows["discount"] = rows["discount"] * rows["gamma"]
    rows["length"] = rows["length"] + 1
    rows["going"] = (
        (rows["terminated"] == 0) & (rows["truncated"] == 0) & (rows["fault"] == 0) & (rows["length"] < rows["stop"])
    )


class SimulatedEpisodes:
    """Plays plans shaped like `plan` for up to `max_steps` steps."""

    def __init__(self, simulation: Simulation, audit: Audit | None, plan: Plan, max_steps: int) -> None:
        self._simulation, self.max_steps = simulation, max_steps
        n, n_inputs = len(simulation.ids), plan.controller.n_inputs
        noisy, shared_theta = plan.action_sigma is not None, plan.theta.ndim == 1
        n_outputs = 0 if plan.action_sigma is None else len(plan.action_sigma)
        self._settings = {name: np.zeros(n_inputs) for name in Normalizer._fields}
        self._settings |= {"sigma": np.zeros(n_outputs), "gamma": np.zeros(()), "theta": np.zeros(plan.theta.shape)}
        self._first_totals = np.tile([*_TOTALS.values(), *[0.0] * 3 * n_inputs], (n, 1))
        self._all_totals = self._first_totals.copy()
        self._totals = dict(zip(_TOTALS, self._all_totals.T, strict=False))
        self._totals |= dict(
            zip(("obs_sum", "obs_squares", "obs_last"), np.hsplit(self._all_totals[:, len(_TOTALS) :], 3), strict=True)
        )
        # Untouched pages cost nothing, so a generous `max_steps` is free.
        self._steps = Steps(*(np.zeros((max_steps * noisy, n, *size)) for size in ((n_inputs,), (n_outputs,), ())))
        self._lengths, self._noise_streams = np.zeros(n, int), np.zeros((n, STREAM_SIZE), np.int64)
        self._first_streams, self._memory = self._noise_streams, plan.controller.blank_state(n)
        self._steps_per_call = _NANOSECONDS_PER_CALL / (1e3 if audit is None else audit.step_cost)
        self._auditor = None if audit is None else Auditor(audit, self._play_on)

        arrays: dict[str, np.ndarray] = {
            name: np.broadcast_to(value, (n, *value.shape[-1:])) for name, value in self._settings.items()
        }
        arrays |= simulation.arrays | self._totals | {"noise.streams": self._noise_streams, "z": np.zeros((n, n_outputs))}
        arrays["memory"], arrays["sign"] = self._memory, np.where(simulation.ids < plan.n_groups, 1.0, -1.0)
        arrays |= {name: array.swapaxes(0, 1) for name, array in self._steps._asdict().items()}
        is_small = isinstance(plan.controller.network, DenseNetwork) and plan.theta.shape[-1] <= _MAX_TRACED_PARAMETERS
        stages = [
            *[Stage(partial(_draw, n_outputs, plan.white_noise), compiled=True)] * noisy,
            Stage(partial(_decide, plan.controller, shared_theta, noisy), is_small and simulation.compiles_policy),
            *simulation.stages,
            Stage(partial(_tally, noisy), compiled=True),
        ]
        self._pipeline = Pipeline(stages, arrays, going="going")

    def _start(self, plan: Plan, env_indices: np.ndarray) -> Snapshot:
        self._settings["theta"][...], self._settings["gamma"][...] = plan.theta, plan.gamma
        if plan.controller.normalizer is not None:
            for name, value in zip(Normalizer._fields, plan.controller.normalizer, strict=True):
                self._settings[name][...] = value
        self._lengths = np.maximum(self._lengths, self._totals["length"].astype(int))  # if the last batch was cut short
        self._all_totals[...], self._memory[...] = self._first_totals, 0
        self._simulation.start(plan.rng, plan.groups, env_indices)  # first, so that resets don't depend on the noise
        if plan.action_sigma is not None:
            self._settings["sigma"][...] = plan.action_sigma
            self._first_streams = self._noise_streams[...] = fresh_streams(plan.rng, (plan.n_groups,))[plan.groups]
        return self._simulation.snapshot()

    def _play_on(self, ids: np.ndarray, played: np.ndarray, stops: np.ndarray) -> None:
        """Take rows that have `played` so many steps on to `stops`, as the batch did."""
        self._totals["length"][ids], self._totals["stop"][ids] = played, stops
        starting = ids[played == 0]
        self._noise_streams[starting], self._memory[starting] = self._first_streams[starting], 0
        behind = ids[played < stops]
        if len(behind):
            self._pipeline.run(behind, int(stops.max()))

    def _steps_of(self, lengths: np.ndarray) -> Steps:
        """With zeros after each episode's end, where an earlier batch may have left its steps."""
        if (self._lengths > lengths).any():
            first = lengths.min()
            steps = np.arange(first, self._lengths.max())[:, None]
            stale = np.flatnonzero((steps >= lengths) & (steps < self._lengths)) + first * len(lengths)
            for array in self._steps:
                array.reshape(-1, *array.shape[2:])[stale] = 0
        self._lengths = lengths
        return Steps(*(array[: lengths.max()] for array in self._steps))

    def play(self, plan: Plan, limits: RolloutSettings) -> Batch:
        simulation, totals = self._simulation, self._totals
        env_indices = plan.env_indices(len(simulation.envs))
        start = self._start(plan, env_indices)
        ids, played = simulation.ids, 0
        while len(ids) and played < self.max_steps:
            end = min(self.max_steps, played + max(8, int(self._steps_per_call / len(ids))))
            ids, played = self._pipeline.run(ids, end - played, th.get_num_threads()), end
            simulation.check_stable()
            if len(ids):
                check_finite(totals["obs_sum"], totals["return"])  # at once, since such an episode may never end
        if len(ids):
            raise limits.exceeded(plan)

        lengths = totals["length"].astype(int)
        batch = Batch(
            totals["return"].copy(),
            totals["discounted_return"].copy(),
            lengths,
            moments(plan, totals["obs_sum"], totals["obs_squares"], totals["obs_last"], lengths),
            None if plan.action_sigma is None else self._steps_of(lengths),
            LazyList(simulation.infos()),
            simulation.arrays["success"].copy(),
            simulation.records(),
            simulation.counts(start),
        )
        if plan.keeps_last_inputs:
            inputs = plan.controller.law(plan.theta).decide(simulation.arrays["obs"], self._memory).inputs
            batch.last_inputs = np.where(simulation.arrays["terminated"][:, None] != 0, np.nan, inputs)
        if self._auditor is not None:
            self._auditor.review(plan.rng, totals, start, env_indices)
        return batch
