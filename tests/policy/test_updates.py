"""What changes a policy's θ: a step of the optimiser, and new observation statistics."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_pes import DivergenceError, LinearPolicy, MlpPolicy
from sb3_pes.policy.statistics import Moments, blend, standardizer


def random_policy(policy_class, **kwargs):
    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    policy = policy_class(space, space, **kwargs)
    policy.load_from_vector(np.random.default_rng(0).normal(0, 0.3, policy.n_parameters))
    return policy


def actions_before_and_after_new_statistics(policy_class, **kwargs):
    """The second batch moves both the centre and the scale of the observations."""
    policy = random_policy(policy_class, normalize_obs=True, **kwargs)
    observations, actions = np.random.default_rng(1).normal(size=(5, 2)), []
    for mean, var in [([3.0, -2.0], [0.5, 2.0]), ([8.0, -9.0], [4.0, 0.1])]:
        policy.update_statistics(Moments(np.array(mean), np.array(var), 100))
        actions.append(policy.predict(observations, deterministic=True)[0])
    return actions


@pytest.mark.parametrize("policy_class", [LinearPolicy, MlpPolicy])
def test_new_statistics_leave_the_actions_of_a_policy_with_a_bias_unchanged(policy_class):
    before, after = actions_before_and_after_new_statistics(policy_class, with_bias=True)
    np.testing.assert_allclose(after, before, rtol=1e-9)


def test_new_statistics_leave_the_gains_of_a_policy_without_a_bias_unchanged():
    before, after = actions_before_and_after_new_statistics(LinearPolicy)
    np.testing.assert_allclose(np.diff(after, axis=0), np.diff(before, axis=0), rtol=1e-9)


def test_a_step_that_overflows_is_undone():
    policy = random_policy(LinearPolicy, optimizer_class="SGD")
    good = policy.parameters_to_vector()
    with pytest.raises(DivergenceError, match="learning_rate=10"):
        policy.ascend(np.array([1.0, 1e308, 1.0, 1.0]), 10)
    np.testing.assert_array_equal(policy.parameters_to_vector(), good)


def test_a_signal_that_stays_off_for_long_keeps_its_size():
    moments = Moments(np.array([0.01]), np.array([0.01]), 10_000)
    for _ in range(1000):
        moments = blend(moments, Moments(np.zeros(1), np.zeros(1), 1000))
    assert standardizer(moments).scale == pytest.approx(10)
