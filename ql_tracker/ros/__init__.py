"""The three nodes: thin wrappers of `Simulation`, `Detector` and `Tracker`."""

import os
import sys
from typing import Any

# Set before NumPy loads: its thread pool would busy-wait between frames.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_MISSING_MESSAGES_HINT = (
    "ql_tracker_msgs is not built or not sourced: in the workspace, run `colcon build --base-paths "
    "src src/ql_tracker/ql_tracker_msgs`, then source install/setup.bash"
)


def _handle_startup_exception(
    error_type: type[BaseException], error: BaseException, traceback: Any
) -> None:
    """Exit without a traceback on Ctrl-C or a missing package, before `main` runs."""
    if isinstance(error, KeyboardInterrupt):
        os._exit(0)
    package = (getattr(error, "name", None) or "").partition(".")[0]
    if isinstance(error, ImportError) and package == "ql_tracker_msgs":
        print(f"ql_tracker: {_MISSING_MESSAGES_HINT}", file=sys.stderr)
    elif isinstance(error, ModuleNotFoundError):
        is_ros = package == "rclpy" or package.endswith("_msgs")
        remedy = (
            "source ROS 2, or start this with ./run" if is_ros else "see the README's installation"
        )
        print(f"ql_tracker: {package} is missing: {remedy}", file=sys.stderr)
    else:
        sys.__excepthook__(error_type, error, traceback)


sys.excepthook = _handle_startup_exception
