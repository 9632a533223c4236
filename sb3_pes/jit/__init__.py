"""Turns NumPy code over a batch axis into SIMD machine code. Knows neither physics nor RL."""
