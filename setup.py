"""Builds both the ament_python package and the ROS-free wheel."""

from glob import glob

from setuptools import find_packages, setup

NAME = "ql_tracker"
TRAIN = ["torch"]
MAVLINK = ["pymavlink", "pyserial"]
ELEVATION = ["rasterio"]
TEST = [*MAVLINK, *ELEVATION, "pytest", "filterpy", "psutil"]
LINT = ["ruff", "mypy", "import-linter", "types-PyYAML", "types-tqdm"]
PAPERS = ["mlxtend"]
PEERS = [
    "distprop",
    "filterpy",
    "huggingface_hub",
    "pyulog",
    "psutil",
    "safetensors",
    "stonesoup",
    "torch-adf",
]

setup(
    name=NAME,
    version="0.1.0",
    description="Track a ground target from a drone, with a covariance that can be trusted",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=[NAME, f"{NAME}.*"]), f"{NAME}.config", f"{NAME}.msg"],
    package_dir={f"{NAME}.config": "config", f"{NAME}.msg": f"{NAME}_msgs/msg"},
    package_data={
        NAME: ["models/*", "visualization/*.html"],
        f"{NAME}.config": ["*"],
        f"{NAME}.msg": ["*"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*")),
    ],
    install_requires=[
        "matplotlib",
        "mcap",
        "numpy>=1.26",
        "onnx>=1.16",
        "onnxruntime>=1.18",
        "opencv-python-headless>=4.6",
        "pillow",
        "pymap3d",
        "pyyaml",
        "rosbags>=0.11",
        "scipy>=1.11",
        "tqdm",
    ],
    extras_require={
        "train": TRAIN,
        "mavlink": MAVLINK,
        "elevation": ELEVATION,
        "test": TEST,
        "dev": TRAIN + TEST + LINT + PAPERS,
        "benchmark": PAPERS + PEERS,
    },
    entry_points={
        "console_scripts": [
            "ql-tracker = ql_tracker.cli.main:main",
            "simulator_node = ql_tracker.ros.simulator_node:main",
            "detector_node = ql_tracker.ros.detector_node:main",
            "fusion_node = ql_tracker.ros.fusion_node:main",
        ]
    },
)
