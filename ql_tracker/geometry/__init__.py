"""Poses, camera models, terrain and geodesy. The world frame is east-north-up, in meters."""
