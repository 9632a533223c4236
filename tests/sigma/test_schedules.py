"""PES's phases, and `SigmaScheduleCallback` on other algorithms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import ARS, TRPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from support import make, record, unprobed

from sb3_pes import SigmaScheduleCallback

ITERATION = 40  # steps


def test_phases_have_their_own_lengths_and_step_sizes_and_the_last_one_holds():
    model = make(
        "pes-action", sigma_max=2, sigma_exponent=0.5, iterations_per_phase=[1, 3, 2], phase_learning_rates=[0.3, 0.2, 0.1]
    )
    run = record(model, 8 * ITERATION)
    assert run.sigmas == pytest.approx([2, *[2 / 2**0.5] * 3, *[2 / 3**0.5] * 4])
    assert run.rates == [0.3, *[0.2] * 3, *[0.1] * 4]


@pytest.mark.parametrize("budget", [{"steps": 6 * ITERATION}, {"steps": 10**9, "max_iterations": 6}])
def test_phases_spread_over_the_budget(budget):
    model = make("pes-action", sigma_max=1, n_phases=3, max_iterations=budget.get("max_iterations"))
    assert record(model, budget["steps"]).sigmas == pytest.approx([1, 1, 1 / 2, 1 / 2, 1 / 3, 1 / 3])


def test_a_second_learn_goes_on_from_the_same_position():
    model = make("pes-action", sigma_max=1, n_phases=3, iterations_per_phase=2).learn(3 * ITERATION)
    assert record(model, 3 * ITERATION).sigmas == pytest.approx([1 / 2, 1 / 3, 1 / 3])
    spread = make("pes-action", sigma_max=1, n_phases=3).learn(3 * ITERATION)
    assert record(spread, ITERATION).sigmas == pytest.approx([1 / 2])  # back up by √(1 + 3 / 1) − 1 phases
    assert spread.sigma_schedule_position == 3


@given(st.floats(0.01, 1), st.floats(0.4, 2))
def test_sigma_final_takes_the_fewest_phases_that_reach_it(ratio, exponent):
    phases = SigmaScheduleCallback(3.0, exponent, sigma_final=3 * ratio).schedule.n_phases
    assert phases**-exponent <= ratio * (1 + 1e-9)
    assert phases == 1 or (phases - 1) ** -exponent > ratio


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": [0.5, 0.1]}, [0.5, 0.5, 0.1, 0.1]),
        ({"schedule": lambda remaining: 1 + remaining}, [2, 1.75, 1.5, 1.25]),
        ({"schedule": "math.exp", "n_phases": 2}, [np.e, np.e, 1, 1]),
    ],
)
@pytest.mark.parametrize("variant", ["pgpe", "pes-action"])
def test_custom_schedules(variant, settings, expected):
    assert record(make(variant), 4 * ITERATION, SigmaScheduleCallback(**settings)).sigmas == pytest.approx(expected)


@pytest.mark.parametrize(
    "settings", [{"iterations_per_phase": 5}, {"iterations_per_phase": 5, "max_iterations": 3}, {"n_phases": 10}]
)
def test_too_small_a_budget_says_so(settings):
    with pytest.warns(UserWarning, match="budget is too small"):
        unprobed("pes-action", **settings).learn(3 * ITERATION)


def test_a_schedule_in_a_list_subclass_advances_and_an_interrupt_releases_the_learning_rate():
    class Interrupting(CallbackList):
        def _on_rollout_end(self):
            if self.model.iteration == 2:
                raise KeyboardInterrupt

    model, schedule = make("gpomdp"), SigmaScheduleCallback(1.0, iterations_per_phase=1, phase_learning_rates=[0.9, 0.8, 0.7])
    with pytest.raises(KeyboardInterrupt):
        model.learn(400, Interrupting([schedule]))
    assert model.sigma == 0.5 and record(model, 1).rates == [0.2]


def test_a_budget_that_just_suffices_is_silent(recwarn):
    make("pes-action", sigma_max=1, n_phases=3, iterations_per_phase=1).learn(3 * ITERATION)
    assert not [each for each in recwarn if "budget" in str(each.message)]


class NoiseMeter(BaseCallback):
    """The difference between the actions taken and the noise-free ones."""

    def _on_training_start(self):
        self.noise = []

    def _on_step(self):
        policy, before = self.model.policy, self.model._last_obs
        clean = policy.predict(before, deterministic=True)[0]
        taken = self.locals.get("buffer_actions", self.locals["actions"])
        self.noise.append(taken - (policy.scale_action(clean) if isinstance(self.model, TD3) else clean))
        return True


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, TD3, DDPG])
def test_it_anneals_the_action_noise_of_other_algorithms(algorithm):
    off_policy = issubclass(algorithm, TD3)
    settings = {"learning_starts": 0, "learning_rate": 1e-6, "train_freq": 16} if off_policy else {"n_steps": 16}
    model = algorithm("MlpPolicy", make_vec_env("Pendulum-v1", 8), seed=0, policy_kwargs={"net_arch": [8]}, **settings)
    model.learn(1024, [SigmaScheduleCallback(0.2, sigma_exponent=2, n_phases=2), meter := NoiseMeter()])
    assert np.reshape(meter.noise, (2, -1)).std(axis=1) == pytest.approx([0.2, 0.05], rel=0.12)
    model.save("model")
    assert algorithm.load("model").sigma_schedule_position == 2


def test_it_anneals_ars(monkeypatch):
    model, spreads = ARS("LinearPolicy", "Pendulum-v1", n_delta=2, seed=0), []

    def evaluate(candidates, *_):
        model.num_timesteps += 100
        spreads.append(((candidates - model.weights).abs().mean() / model.delta_std_schedule(1)).item())
        sigmas.append(model.delta_std_schedule(1))
        callback.on_rollout_start(), callback.on_rollout_end()
        return candidates.sum(dim=1)

    sigmas, callback = [], SigmaScheduleCallback(1.0, sigma_exponent=6, n_phases=2)
    monkeypatch.setattr(model, "evaluate_candidates", evaluate)
    model.learn(400, callback, log_interval=100)
    assert sigmas == [1, 1, 1 / 64, 1 / 64]
    assert all(0.2 < spread < 2 for spread in spreads)
    real = ARS("LinearPolicy", "Pendulum-v1", n_delta=1, seed=0).learn(1200, SigmaScheduleCallback(0.3, n_phases=3))
    assert real.delta_std_schedule(0) == pytest.approx(0.1)


@pytest.mark.parametrize(
    "model", [lambda: DQN("MlpPolicy", "CartPole-v1"), lambda: SAC("MlpPolicy", "Pendulum-v1"), lambda: make("slpg-action")]
)
def test_it_refuses_a_model_whose_noise_it_cannot_set(model):
    with pytest.raises(ValueError, match="no Gaussian noise to schedule"):
        model().learn(10, SigmaScheduleCallback())


def test_sigma_is_learned_again_after_an_exception_has_ended_the_schedule():
    def fail(*_):
        raise KeyboardInterrupt

    model = PPO("MlpPolicy", "Pendulum-v1", n_steps=64, seed=0)
    with pytest.raises(KeyboardInterrupt):
        model.learn(64, [SigmaScheduleCallback(1.0), ConvertCallback(fail)])
    assert model.learn(64).policy.log_std.item() != 0 and "log_std" in dict(model.policy.named_parameters())
