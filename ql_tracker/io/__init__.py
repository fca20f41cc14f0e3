"""Readers and writers of bags and result files, and the replay of recordings."""
