"""Linearization, Kalman steps, motion models, association and buffers, over any batch axes."""
