"""The rules for σ: fixed, phased and learned."""
