"""Episodes on a batched simulation, all at once. Where policy, physics and task all trace, they are one kernel."""

from functools import partial

import numpy as np
import torch as th

from sb3_pes.jit.pipeline import Pipeline, Rows, Stage
from sb3_pes.policy.controller import Controller, DenseNetwork, Normalizer
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings, Steps, mirror, moments
from sb3_pes.sim.simulation import Simulation

# Larger networks are faster as matrix products than as straight-line code.
_MAX_TRACED_PARAMETERS = 1000
# Steps between returns to Python, which is when Ctrl-C is seen and finished episodes give up their lanes.
_STEPS_PER_CALL = 32768


def _decide(controller: Controller, shared_theta: bool, noisy: bool, rows: Rows) -> None:
    law, centred = controller.law(rows["theta"][0] if shared_theta else rows["theta"]), rows["obs"]
    if law.normalizer is not None:
        law = law._replace(normalizer=Normalizer(rows["mean"], rows["scale"], rows["limit"]))
        centred = centred - rows["mean"]
    rows["obs_sum"] = rows["obs_sum"] + centred
    rows["obs_squares"] = rows["obs_squares"] + centred * centred
    inputs = law.inputs(rows["obs"])
    if noisy:
        rows.record("inputs", rows["length"], inputs)
    rows["ctrl"] = law.outputs(inputs, rows["sigma"] * rows.at("noise", rows["length"]) if noisy else None)


def _tally(noisy: bool, rows: Rows) -> None:
    reward = rows["reward"]
    if noisy:
        rows.record("rewards", rows["length"], reward)
    rows["return"] = rows["return"] + reward
    rows["discounted_return"] = rows["discounted_return"] + rows["discount"] * reward
    rows["discount"] = rows["discount"] * rows["gamma"]
    rows["length"] = rows["length"] + 1
    rows["going"] = rows["terminated"] == 0


class SimulatedEpisodes:
    """Plays plans shaped like `plan` for up to `max_steps` steps."""

    def __init__(self, simulation: Simulation, plan: Plan, max_steps: int) -> None:
        self._simulation, self._max_steps = simulation, max_steps
        (n, n_inputs), n_outputs = simulation.arrays["obs"].shape, simulation.arrays["ctrl"].shape[1]
        noisy, shared_theta = plan.action_sigma is not None, plan.theta.ndim == 1
        self._settings = {name: np.zeros(n_inputs) for name in Normalizer._fields}
        self._settings |= {"sigma": np.zeros(n_outputs), "gamma": np.zeros(()), "theta": np.zeros(plan.theta.shape)}
        self._totals: dict[str, np.ndarray] = {
            name: np.zeros(n) for name in ("return", "discounted_return", "length", "discount", "going")
        }
        self._totals |= {name: np.zeros((n, n_inputs)) for name in ("obs_sum", "obs_squares")}
        # Untouched pages cost nothing, so a generous `max_steps` is free.
        self._steps = Steps(*(np.zeros((max_steps * noisy, n, *size)) for size in ((n_inputs,), (n_outputs,), ())))
        self._longest = 16

        arrays = {name: np.broadcast_to(value, (n, *value.shape[-1:])) for name, value in self._settings.items()}
        arrays |= simulation.arrays | self._totals
        arrays |= {name: array.swapaxes(0, 1) for name, array in self._steps._asdict().items()}
        traces_policy = isinstance(plan.controller.network, DenseNetwork) and plan.theta.shape[-1] <= _MAX_TRACED_PARAMETERS
        stages = [
            Stage(partial(_decide, plan.controller, shared_theta, noisy), traces_policy and simulation.traces_task),
            *simulation.stages,
            Stage(partial(_tally, noisy), compiled=True),
        ]
        self._pipeline = Pipeline(stages, arrays, going="going")

    def _start(self, plan: Plan) -> None:
        self._settings["theta"][...], self._settings["gamma"][...] = plan.theta, plan.gamma
        if plan.controller.normalizer is not None:
            for name, value in zip(Normalizer._fields, plan.controller.normalizer, strict=True):
                self._settings[name][...] = value
        for name, total in self._totals.items():
            total.fill(name == "discount")
        if plan.action_sigma is not None:
            self._settings["sigma"][...] = plan.action_sigma
            self._steps.inputs[: self._longest] = self._steps.rewards[: self._longest] = 0

        simulation, n_models = self._simulation, len(self._simulation.blueprint.models)
        qpos, qvel = simulation.task.reset(plan.rng, plan.n_groups)
        if plan.n_groups < plan.n_episodes:
            qpos, qvel = qpos[plan.groups], qvel[plan.groups]
        simulation.reset(simulation.ids, qpos, qvel, plan.env_indices(n_models) if n_models > 1 else None)

    def play(self, plan: Plan, horizon: int | None, limits: RolloutSettings) -> Batch:
        self._start(plan)
        ids, played, expected = self._simulation.ids, 0, self._longest
        while len(ids) and played < self._max_steps:
            end = min(self._max_steps, played + max(8, _STEPS_PER_CALL // len(ids)))
            if plan.action_sigma is not None:
                # Drawn step-major, so each step's noise is the same wherever these chunks happen to end.
                end = min(end, max(expected, 2 * played))
                noise = plan.rng.standard_normal((end - played, plan.n_groups, len(plan.action_sigma)))
                self._steps.noise[played:end] = mirror(noise, plan.n_episodes, axis=1)
            self._longest = max(self._longest, end)
            ids, played = self._pipeline.run(ids, end - played, th.get_num_threads()), end
            self._simulation.check_stable()
        if len(ids) and played != horizon:
            raise limits.exceeded(plan)

        totals, lengths = self._totals, self._totals["length"].astype(int)
        self._longest = int(lengths.max())
        return Batch(
            totals["return"].copy(),
            totals["discounted_return"].copy(),
            lengths,
            moments(plan, totals["obs_sum"], totals["obs_squares"], lengths),
            None if plan.action_sigma is None else Steps(*(array[: self._longest] for array in self._steps)),
        )
