"""Propagation against sampling and against its peers."""
