"""The simulator, the detector and fusion, and rviz."""

from pathlib import Path

from ament_index_python import get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription
from ql_tracker.io.simulated_drone import get_prefixes
from ql_tracker.settings import apply_overrides, read_parameters
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

CONFIG = Path(__file__).resolve().parent.parent / "config"
SIMULATOR_ARGUMENTS = (
    "scenario",
    "conditions",
    "seed",
    "ground",
    "ground_scale",
    "receiver",
    "pitch",
    "drones",
)


def generate_launch_description():
    scenario = [f"{CONFIG}/", LaunchConfiguration("scenario"), ".yaml"]
    # Given as arguments, a file that is missing stops the nodes; launch_ros would only warn.
    files = ["--params-file", scenario, "--params-file", LaunchConfiguration("config")]

    def create_node(context, name, *parameters, drone=""):
        use_respawn = IfCondition(LaunchConfiguration("use_respawn")).evaluate(context)
        clock = {"use_sim_time": IfCondition(LaunchConfiguration("use_sim_time")).evaluate(context)}
        return Node(
            package="ql_tracker",
            executable=f"{name}_node",
            namespace="/".join(filter(None, [context.launch_configurations["namespace"], drone])),
            ros_arguments=[*files, "--log-level", LaunchConfiguration("log_level")],
            parameters=[clock, *parameters],
            respawn=use_respawn,
            output="screen",
            on_exit=None if use_respawn else Shutdown(),
        )

    def create_nodes(context):
        arguments = {name: context.launch_configurations[name] for name in SIMULATOR_ARGUMENTS}
        simulation = Simulation(apply_overrides(SimulatorSettings(), arguments))
        configured = read_parameters(context.launch_configurations["config"], "fusion")
        drones = [prefix.rstrip("/") for prefix in get_prefixes(simulation.settings.drones)]
        nominal = simulation.get_nominal_parameters()
        nominal |= {"drones": ",".join(drones)} if len(drones) > 1 else {}
        return [
            create_node(
                context,
                "simulator",
                {k: ParameterValue(v, value_type=str) for k, v in arguments.items() if v},
            ),
            *(create_node(context, "detector", drone=drone) for drone in drones),
            create_node(
                context,
                "fusion",
                {name: value for name, value in nominal.items() if name not in configured},
            ),
        ]

    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "scenario",
                default_value="aerial",
                choices=["aerial", "paper", "landing", "traffic"],
            ),
            DeclareLaunchArgument(
                "conditions", default_value="steady", choices=["steady", "hard", "field"]
            ),
            DeclareLaunchArgument("drones", default_value="1", description="1 to 4, in traffic"),
            DeclareLaunchArgument("receiver", default_value="auto", choices=["auto", "rtk", "gps"]),
            DeclareLaunchArgument(
                "pitch",
                default_value="0",
                description="The camera's pitch under field; 0 is by seed",
            ),
            DeclareLaunchArgument(
                "seed", default_value="0", description="The same seed gives the same flight"
            ),
            DeclareLaunchArgument(
                "ground", default_value="", description="A top-down photo to fly over"
            ),
            DeclareLaunchArgument(
                "ground_scale", default_value="0.05", description="The photo's metres a pixel"
            ),
            DeclareLaunchArgument(
                "config", default_value=scenario, description="Parameters read after the scenario's"
            ),
            DeclareLaunchArgument("namespace", default_value=""),
            DeclareLaunchArgument("use_sim_time", default_value="false"),
            DeclareLaunchArgument("use_respawn", default_value="false"),
            DeclareLaunchArgument("log_level", default_value="info"),
            DeclareLaunchArgument(
                "rviz",
                default_value=str("rviz2" in get_packages_with_prefixes()),
                description="Whether to open rviz2; by default, if it is installed",
            ),
            Node(  # First, as launch leaves earlier nodes running when a package is missing.
                package="rviz2",
                executable="rviz2",
                namespace=LaunchConfiguration("namespace"),
                arguments=["-d", str(CONFIG / "tracking.rviz")],
                condition=IfCondition(LaunchConfiguration("rviz")),
            ),
            OpaqueFunction(function=create_nodes),
        ]
    )
