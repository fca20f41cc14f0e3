"""The detector and fusion on a real drone's topics."""

from pathlib import Path

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from launch import LaunchDescription

CONFIG = Path(__file__).resolve().parent.parent / "config"

ARGUMENTS = {
    "autopilot": ("", "mavros, px4 or ardupilot: read that interface's topics in place of odom"),
    "output": ("", "landing or follow: send the target to the autopilot"),
    "connection": ("", "For the output: mavros, or a MAVLink endpoint such as udpin:HOST:PORT"),
    "firmware": ("", "px4 or ardupilot: the firmware behind MAVROS"),
    "image": ("camera/image_raw", "The camera's images, raw or compressed"),
    "camera_info": ("", "Their calibration; by default camera_info beside the images"),
    "odom": ("drone/odom", "The drone's odometry, without an autopilot"),
    "fix": ("drone/fix", "The drone's NavSatFix, without an autopilot"),
    "gimbal": ("gimbal/attitude", "The gimbal's attitude, if the autopilot does not report it"),
    "config": (str(CONFIG / "mavros.yaml"), "The parameter file"),
    "model": ("", "The detector, in place of the parameter file's"),
    "namespace": ("", "Moves every relative topic"),
    "use_sim_time": ("false", "Whether /clock gives the time"),
    "use_respawn": ("false", "Whether to restart a node that exits"),
    "log_level": ("info", "The nodes' log level"),
    "rviz": ("false", "Whether to open rviz2"),
    "frame": ("map", "The odometry's frame, for rviz2"),
}
PARAMETER_NAMES = {
    "detector": {"model": "model"},
    "fusion": {
        "autopilot": "autopilot.interface",
        "firmware": "autopilot.firmware",
        "output": "output.mode",
        "connection": "output.connection",
    },
}
"""For each node, the parameter that an argument overrides unless it is empty."""


def create_nodes(context):
    arguments = context.launch_configurations
    if not Path(arguments["config"]).is_file():  # launch_ros would only warn, and use the defaults.
        raise RuntimeError(f"the parameter file {arguments['config']} does not exist")
    camera, slash, _ = arguments["image"].removesuffix("/compressed").rpartition("/")
    remappings = [
        ("camera/image_raw", arguments["image"]),
        ("camera/camera_info", arguments["camera_info"] or f"{camera}{slash}camera_info"),
        ("drone/odom", arguments["odom"]),
        ("drone/fix", arguments["fix"]),
        ("gimbal/attitude", arguments["gimbal"]),
    ]
    use_sim_time, use_respawn = (
        IfCondition(LaunchConfiguration(name)).evaluate(context)
        for name in ("use_sim_time", "use_respawn")
    )
    clock = {"use_sim_time": use_sim_time}
    return [
        Node(  # First, as launch leaves earlier nodes running when a package is missing.
            package="rviz2",
            executable="rviz2",
            namespace=arguments["namespace"],
            arguments=["-d", str(CONFIG / "tracking.rviz"), "-f", arguments["frame"]],
            parameters=[clock],
            condition=IfCondition(LaunchConfiguration("rviz")),
        ),
        *(
            Node(
                package="ql_tracker",
                executable=f"{node_name}_node",
                namespace=arguments["namespace"],
                parameters=[
                    arguments["config"],
                    clock | {name: arguments[key] for key, name in names.items() if arguments[key]},
                ],
                remappings=remappings,
                ros_arguments=["--log-level", arguments["log_level"]],
                respawn=use_respawn,
                respawn_delay=1.0,
                output="screen",
            )
            for node_name, names in PARAMETER_NAMES.items()
        ),
    ]


def generate_launch_description():
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_nodes)])
