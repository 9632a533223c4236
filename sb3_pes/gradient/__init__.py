"""Noise, and the way from episodes to gradients."""
