"""The σ that a model starts with when it is given none."""

import numpy as np
import pytest
from gymnasium import spaces
from support import Toy, make

from sb3_pes.sigma.measuring import so_that_it_helps


def first_sigma(variant, half_ranges, **settings):
    high = np.array(half_ranges, np.float32)
    return make(variant, Toy(action_space=spaces.Box(-high, high)), backend="env", **settings).sigma


@pytest.mark.parametrize("variant", ["gpomdp", "pgpe", "slpg-action"])
def test_sigma_scales_with_the_geometric_mean_of_the_action_ranges(variant):
    assert first_sigma(variant, [1, 100]) == pytest.approx(10 * first_sigma(variant, [1, 1]))


@pytest.mark.parametrize("unbounded", [np.inf, np.finfo(np.float32).max])
def test_unbounded_actions_have_no_say_in_sigma(unbounded):
    assert first_sigma("gpomdp", [4, unbounded]) == pytest.approx(first_sigma("gpomdp", [4]))
    assert first_sigma("gpomdp", [unbounded]) == pytest.approx(first_sigma("gpomdp", [1]))


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(0.1, None, 0.6), (0.5, None, 1.0), (3.0, None, 6.0), (3.0, 4.0, 3.5), (None, 0.4, 0.2)]
)
def test_a_learned_sigma_starts_well_inside_its_bounds(low, high, expected):
    assert first_sigma("slpg-action", [1], sigma_min=low, sigma_max=high) == pytest.approx(expected)


@pytest.mark.parametrize(("cost", "expected"), [(100, 1), (1000, 1 / 3), (10_000, 1 / 9)])
def test_noise_that_never_helps_is_cut_only_if_it_costs_more_than_an_unlucky_reset(cost, expected):
    quiet = np.linspace(-1500, -800, 16)
    assert so_that_it_helps(lambda factor: quiet - cost * factor**2, quiet) == expected
