"""Starting rclpy with our transport settings."""

import sys

import rclpy
from rclpy.signals import SignalHandlerOptions

from ql_tracker.errors import InputError
from ql_tracker.parameter_file import parse_ros_arguments
from ql_tracker.ros.transport import configure_transport


def start_ros() -> None:
    """Start rclpy, leaving signals to Python and parameters to `SettingsNode`."""
    configure_transport()
    _, arguments = parse_ros_arguments(sys.argv)
    try:
        rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(" ".join(str(error).partition(", at ")[0].split())) from error
