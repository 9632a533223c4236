"""Plays a batch of whole episodes on any VecEnv. Knows no algorithm."""
