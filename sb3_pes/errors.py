"""The errors that callers may want to tell apart."""


class DivergenceError(ValueError):
    """A reward, an observation, a gradient or the simulation is no longer finite. θ keeps its last good value.

    It is a ValueError so that the zoo's `-optimize` prunes the trial.
    """


class BackendError(ValueError):
    """A back end can't reproduce this environment."""


class LimitError(RuntimeError):
    """An episode or a batch outgrew `max_episode_length` or `max_batch_mb`."""
