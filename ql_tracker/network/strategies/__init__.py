"""Strategies ("forms" in a compiled model's metadata) for propagating a covariance."""
