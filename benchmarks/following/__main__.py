"""The box tracker and third-party YOLOs on real drone video, beside their rivals.

QL_TRACKER_VIDEOS names the directory of the sequences, QL_TRACKER_TEST_DATA the one that holds
trackers/, and QL_TRACKER_YOLO a YOLOv8n export. CSRT needs opencv-contrib-python-headless.
"""

from benchmarks.runner import run_benchmark_modules

run_benchmark_modules(
    "benchmarks.following", __doc__, ["accuracy", "recovery", "propagation", "yolo", "calibration"]
)
