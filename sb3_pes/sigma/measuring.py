"""How much noise a plant and its controller can take, found by playing the same resets with and without it."""

from collections.abc import Callable

import numpy as np

type Play = Callable[[float], np.ndarray]  # from a factor on the default σ to each episode's return

_MAX_TRIES = 12
# For a working controller, noise may cost this share of the return.
_BEARABLE_COST = 0.3
# From scratch, noise should help in at least this share of the episodes.
_HELPFUL_SHARE = 0.12
# A cost within so many standard deviations of the quiet returns is no worse than an unlucky reset.
_SLIGHT_COST = 1.5
# Changes that noise makes to the returns, as a share of their size.
_CLEAR, _OVERWHELMING = 0.5, 100.0


def _size(returns: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(returns))))


def _earns_nothing(quiet: np.ndarray) -> bool:
    """Whether the returns are zero, or the far tail of a reward. Next to that, any cost would look overwhelming."""
    return bool(0 <= quiet.min() <= 0.1 * quiet.max())


def _raised(play: Play, quiet: np.ndarray, noisy: np.ndarray) -> tuple[float, np.ndarray]:
    """For an action without bounds: the first factor at which the noise shows clearly, or as clearly as it ever will."""
    factor = 1.0
    for _ in range(_MAX_TRIES):
        if (change := _size(noisy - quiet)) > _CLEAR * _size(quiet):
            break
        larger = factor * (4 if change > 0.01 * _size(quiet) else 16)
        tried = play(larger)
        if change > 0 and _size(tried - quiet) < 1.5 * change:
            break
        factor, noisy = larger, tried
    return (factor, noisy) if (noisy != quiet).any() else (1.0, noisy)


def for_a_working_controller(
    play: Play, quiet: np.ndarray, factor: float, ceiling: float, share: float = _BEARABLE_COST, floor: float = 0.0
) -> float:
    """From a first `factor` to one at which the noise costs up to this `share` of the `quiet` returns, as about its square."""
    bearable = share * _size(quiet)
    for _ in range(_MAX_TRIES if bearable else 0):
        change = play(factor) - quiet
        cost = max(-float(np.mean(change)), _size(change) / 2)
        if cost > bearable:
            factor *= max(0.8 * np.sqrt(bearable / cost), 0.25)
            ceiling = factor  # going back up could cross the same cliff again
            if factor <= floor:
                return floor
        elif cost > bearable / 4 or factor >= (ceiling if cost > 0 else min(ceiling, 1.0)):
            break
        else:
            factor = min(ceiling, factor * (min(0.8 * np.sqrt(bearable / cost), 5) if cost > 0 else 5))
    return float(factor)


def for_an_idle_controller(play: Play, quiet: np.ndarray, may_rise: bool) -> float:
    """A factor at which the noise shows in the `quiet` returns without overwhelming them. For most plants that is 1."""
    factor, noisy = 1.0, play(1.0)
    if may_rise:
        factor, noisy = _raised(play, quiet, noisy)
    for _ in range(0 if _earns_nothing(quiet) else _MAX_TRIES):
        if (excess := np.median(quiet - noisy) / (_OVERWHELMING * _size(quiet))) <= 1:
            break
        factor /= float(np.clip(np.sqrt(excess), 4, 100))
        noisy = play(factor)
    return factor


def so_that_it_helps(play: Play, quiet: np.ndarray) -> float:
    """A factor of up to 1 at which noise on θ sometimes beats the `quiet` returns or costs little, if one is near."""
    for factor in (1, 1 / 3):
        noisy = play(factor)
        is_slight = np.mean(quiet - noisy) <= _SLIGHT_COST * np.std(quiet)
        if np.mean(noisy > quiet) >= _HELPFUL_SHARE or is_slight or _earns_nothing(quiet):
            return factor
    return 1 / 9
