"""The filter's models, as the settings select them."""

from ql_tracker.filtering.linearization import LINEARIZERS
from ql_tracker.filtering.motion import (
    DiscreteLinearModel,
    ImmManeuverModel,
    MotionModel,
    StationaryModel,
)
from ql_tracker.geometry.terrain import ElevationFunction
from ql_tracker.paper.ground_flow_update import GroundFlowModel
from ql_tracker.paper.linear_drone_model import LinearDroneModel
from ql_tracker.tracking.calibration_stage import build_calibration_prior
from ql_tracker.tracking.data_association import (
    DataAssociator,
    associate_best_candidate,
    associate_jpda,
)
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurement_model import CameraMeasurementModel, MeasurementModel
from ql_tracker.tracking.process_model import DroneModel, OdometryDroneModel, ProcessModel
from ql_tracker.tracking.settings import TrackerSettings


class FilterModels:
    """The only part of tracking that chooses between implementations."""

    def __init__(
        self, settings: TrackerSettings, elevation: ElevationFunction | None = None
    ) -> None:
        self.settings = settings
        self.calibration_prior = build_calibration_prior(settings, elevation)
        self.layout = layout = TrackLayout(settings)
        target, linearizer = settings.target, LINEARIZERS[settings.filter]
        motion_models: dict[str, MotionModel] = {
            "manoeuvring": ImmManeuverModel(target.acceleration),
            "parked": StationaryModel(),
            "linear": DiscreteLinearModel(settings.step, target.transition, target.noise),
        }
        drone: DroneModel = OdometryDroneModel(layout)
        self.ground_flow: GroundFlowModel | None = None
        if settings.drone.motion == "linear":
            dynamics = settings.step, settings.drone.transition, settings.drone.noise
            drone = LinearDroneModel(layout, DiscreteLinearModel(*dynamics))
            self.ground_flow = GroundFlowModel(layout, linearizer, settings.detection.flow_std)
        motion = motion_models[target.motion]
        self.process = ProcessModel(layout, drone, motion, settings.detection.bias_time)
        self.associate: DataAssociator = (
            associate_jpda if settings.track.association else associate_best_candidate
        )
        self.camera_model = CameraMeasurementModel(layout, linearizer)
        self.measurement: MeasurementModel = self.camera_model
        if name := settings.detection.network:
            # ONNX is slow to import, and only this model needs it.
            from ql_tracker.paper.learned_measurement_model import LearnedMeasurementModel

            self.measurement = LearnedMeasurementModel(name, layout)
