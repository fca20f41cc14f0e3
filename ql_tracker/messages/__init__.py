"""Conversion between ROS messages and `ql_tracker.types`, without ROS.

rclpy's messages and those that `rosbags` reads have the same fields, so one conversion serves both.
"""
