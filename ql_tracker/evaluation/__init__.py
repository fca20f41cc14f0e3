"""Simulated runs and their metrics, and checks of noise propagation."""
