"""The simulator: ground, trajectories, camera and odometry."""
