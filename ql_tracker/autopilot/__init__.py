"""Inputs from PX4 and ArduPilot, and the landing and follow outputs to them, without ROS."""
