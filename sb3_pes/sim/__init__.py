"""Batched MuJoCo: tasks, the two physics back ends, and a VecEnv over them. Knows no RL."""
