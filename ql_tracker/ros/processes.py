"""The nodes as child processes that cannot outlive their parent."""

import contextlib
import ctypes
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence

_PR_SET_PDEATHSIG = 1


def build_node_command(name: str, *ros_arguments: str) -> list[str]:
    """Return the command line of `simulator`, `detector` or `fusion`."""
    return [sys.executable, "-m", f"ql_tracker.ros.{name}_node", "--ros-args", *ros_arguments]


@contextlib.contextmanager
def run_processes(*commands: Sequence[str]) -> Iterator[list[subprocess.Popen]]:
    """Run `commands` during the block. Linux terminates them if this process is killed."""
    prctl = ctypes.CDLL(None).prctl
    processes = [
        subprocess.Popen(
            command,
            start_new_session=True,  # Only this process gets Ctrl-C, and it stops the children.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        for command in commands
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
