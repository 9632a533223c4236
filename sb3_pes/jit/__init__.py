"""A typed graph of scalar operations, its simplification, and SIMD machine code for it. Knows neither physics nor RL."""
