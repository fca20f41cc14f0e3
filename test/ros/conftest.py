"""The nodes as separate processes, and a probe node that connects to them over DDS on loopback."""

import itertools
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TIMEOUT_S = 60
"""Seconds for any wait; only a failing test reaches it."""
INSTALLATION_STDS = [
    *(f"calibration.{name}_std" for name in ("mount", "stamp_offset", "focal", "readout_time")),
    *(f"ground.{name}_std" for name in ("height", "slope", "relief")),
]
_namespace_counter = itertools.count()


class NodeHarness:
    """One test's nodes and probe, in a namespace of their own."""

    def __init__(self, rclpy, directory):
        self.namespace = f"/test_{os.getpid()}_{next(_namespace_counter)}"
        self.probe = rclpy.create_node("probe", namespace=self.namespace)
        self.executor = rclpy.executors.SingleThreadedExecutor()
        self.executor.add_node(self.probe)
        self.directory = directory
        self.processes = {}
        self.received = defaultdict(list)

    def start_node(self, name, *arguments, **parameters):
        """Start a node; `a__b=1` sets the parameter `a.b`."""
        command = [sys.executable, "-m", f"ql_tracker.ros.{name}_node", "--ros-args"]
        command += ["-r", f"__ns:={self.namespace}", *map(str, arguments)]
        for key, value in parameters.items():
            command += ["-p", f"{key.replace('__', '.')}:={value}"]
        return self.start_process(name, command)

    def start_process(self, name, command, cwd=ROOT):
        with (self.directory / f"{name}.log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=cwd, start_new_session=True
            )
        return self.processes[name]

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def stop_process(self, name, number=signal.SIGINT):
        """Signal a process and its children, as a terminal does, and return its exit status."""
        process = self.processes.pop(name)
        if process.poll() is None:
            os.killpg(process.pid, number)
        return process.wait(TIMEOUT_S)

    def wait_for_exit(self, name):
        """Wait for a process to end by itself, and return its exit status."""
        status = self.processes[name].wait(TIMEOUT_S)
        del self.processes[name]
        return status

    def record_topic(self, message_type, topic, qos=1000):
        """Return a list that receives the topic's messages."""
        self.probe.create_subscription(message_type, topic, self.received[topic].append, qos)
        return self.received[topic]

    def wait_until(self, condition, action=lambda: None):
        """Spin until `condition` is truthy, and return its value; `action` runs at 10 Hz."""
        deadline, done = time.monotonic() + TIMEOUT_S, 0.0
        while not (result := condition()):
            exited = [
                name for name, process in self.processes.items() if process.poll() is not None
            ]
            assert not exited, self.read_log(exited[0])
            assert time.monotonic() < deadline, [self.read_log(name) for name in self.processes]
            if time.monotonic() - done > 0.1:
                action()
                done = time.monotonic()
            self.executor.spin_once(timeout_sec=0.05)
        return result

    def call_service(self, message_type, name, request):
        client = self.probe.create_client(message_type, name)
        self.wait_until(client.service_is_ready)
        future = client.call_async(request)
        self.wait_until(future.done)
        return future.result()

    def wait_for_diagnostic(self, name, expected_message="", action=lambda: None):
        """Return the node's next diagnostic whose message contains `expected_message`."""
        from diagnostic_msgs.msg import DiagnosticArray

        if "/diagnostics" not in self.received:
            self.record_topic(DiagnosticArray, "/diagnostics", 10)
        reports = self.received["/diagnostics"]
        reports.clear()

        def find_status():
            statuses = (status for report in reports for status in report.status)
            own_statuses = (s for s in statuses if f"/{s.name}" == f"{self.namespace}/{name}")
            return next(
                (status for status in own_statuses if expected_message in status.message), None
            )

        return self.wait_until(find_status, action)


@pytest.fixture(scope="session")
def ros(tmp_path_factory):
    rclpy = pytest.importorskip("rclpy")
    pytest.importorskip("rclpy.executors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        if os.environ.get("ROS_DISTRO") == "humble":
            patch.setenv("ROS_LOCALHOST_ONLY", "1")
        patch.setenv("ROS_DOMAIN_ID", str(60 + os.getpid() % 40))
        patch.setenv("ROS_LOG_DIR", str(tmp_path_factory.mktemp("ros_log")))
        patch.setenv("ROS_PYTHON_CHECK_FIELDS", "1")  # As Humble always does.
        rclpy.init()
        yield rclpy
        rclpy.shutdown()


@pytest.fixture
def harness(ros, tmp_path):
    """After any test the nodes must still run, and exit with status 0 on SIGINT."""
    harness = NodeHarness(ros, tmp_path)
    yield harness
    statuses = {name: harness.stop_process(name) for name in list(harness.processes)}
    harness.executor.shutdown()
    harness.probe.destroy_node()
    for name, status in statuses.items():
        assert status == 0 and "Traceback" not in harness.read_log(name), harness.read_log(name)


@pytest.fixture
def drone(harness):
    """Starts fusion with the given parameters, and returns a scripted drone that feeds it."""
    from .scripted_drone import ScriptedDrone

    def connect(*arguments, odometry_qos=1000, is_exact=False, **parameters):
        parameters |= dict.fromkeys(INSTALLATION_STDS, 0) if is_exact else {}
        harness.start_node("fusion", *arguments, **parameters)
        return ScriptedDrone(harness, odometry_qos)

    return connect
