"""θ, and the one way from an observation to an action."""
