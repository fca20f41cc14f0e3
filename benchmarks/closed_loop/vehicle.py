"""The simulated vehicle's parameters, its sensors' errors, and the take-off."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.closed_loop.firmware import HOME, PHYSICS_RATE_HZ, TICK_RATE_HZ, Firmware, TrueState
from ql_tracker.autopilot.projections import ARDUPILOT_METERS_PER_DEGREE

GPS_STD_M, GPS_CORRELATION_TIME_S, GPS_RATE_HZ = 1.0, 30.0, 5
TILT_ERROR_STD, YAW_ERROR_STD = math.radians(0.5), math.radians(2.0)
HORIZONTAL_FIELD_MILLIGAUSS = 215
WIND_SPEED, WIND_TURBULENCE = 4.0, 0.5
TAKEOFF_TIMEOUT_S = 90
STREAM_RATES_HZ = {
    "LOCAL_POSITION_NED": 25,
    "ATTITUDE_QUATERNION": 25,
    "GLOBAL_POSITION_INT": 5,
    "GPS_RAW_INT": 5,
    "HOME_POSITION": 0.5,
}

QUADCOPTER = {
    "FRAME_CLASS": 1,
    "FRAME_TYPE": 0,
    "MOT_THST_HOVER": 0.39,
    "LOG_BACKEND_TYPE": 0,
    "SIM_RATE_HZ": PHYSICS_RATE_HZ,
    "EK3_IMU_MASK": 1,
    "WP_SPD_UP": 5,
    # Nonzero offsets and scales mark the accelerometers as calibrated.
    **{f"INS_{unit}OFFS_{axis}": 0.001 for unit in ("ACC", "ACC2") for axis in "XYZ"},
    **{f"INS_{unit}SCAL_{axis}": 1.001 for unit in ("ACC", "ACC2") for axis in "XYZ"},
    **{f"COMPASS_OFS{unit}_{axis}": 1 for unit in ("", "2", "3") for axis in "XYZ"},
}


def sample_parameters(rng: np.random.Generator) -> dict[str, float]:
    """Return the vehicle's parameters, with wind and random compass and accelerometer errors."""
    compass_error = rng.normal(0, YAW_ERROR_STD * HORIZONTAL_FIELD_MILLIGAUSS, 3)
    return {
        **QUADCOPTER,
        **{
            f"SIM_MAG{unit}_OFS_{axis}": round(1 + error, 2)
            for unit in "123"
            for axis, error in zip("XYZ", compass_error, strict=True)
        },
        **{f"SIM_ACC_TRIM_{axis}": round(rng.normal(0, TILT_ERROR_STD), 5) for axis in "XY"},
        "SIM_GPS1_ACC": GPS_STD_M,
        "SIM_WIND_T": 1,  # The wind does not weaken near the ground.
        "SIM_WIND_SPD": WIND_SPEED,
        "SIM_WIND_TURB": WIND_TURBULENCE,
        "SIM_WIND_DIR": round(rng.uniform(0, 360)),
    }


def iter_ticks(
    firmware: Firmware, rng: np.random.Generator
) -> Iterator[tuple[TrueState, list[Any]]]:
    """Advance the simulator, while its GPS error follows a Gauss–Markov process."""
    correlation = math.exp(-1 / (GPS_RATE_HZ * GPS_CORRELATION_TIME_S))
    degree = ARDUPILOT_METERS_PER_DEGREE
    scales = [1 / degree, 1 / (degree * math.cos(math.radians(HOME[0]))), 1]
    error = rng.normal(0, GPS_STD_M, 3)
    while True:
        error = correlation * error + rng.normal(0, GPS_STD_M * math.sqrt(1 - correlation**2), 3)
        for axis, value in zip("XYZ", error * scales, strict=True):
            firmware.set_parameter(f"SIM_GPS1_GLTCH_{axis}", value)
        for _ in range(TICK_RATE_HZ // GPS_RATE_HZ):
            yield firmware.advance_tick()


def take_off(
    firmware: Firmware, ticks: Iterator[tuple[TrueState, list[Any]]], height: float
) -> TrueState:
    """Arm and climb to `height`, as a ground station would, and return the state there."""
    for index, (state, _) in enumerate(ticks):
        if (
            state.position[2] > 1
            and abs(state.velocity[2]) < 0.2
            and state.position[2] > height - 4
        ):
            break
        if state.time > TAKEOFF_TIMEOUT_S:
            raise TimeoutError(f"no take-off: {firmware.latest.get('STATUSTEXT')}")
        if index % TICK_RATE_HZ == 0 and state.position[2] < 0.1:
            firmware.set_mode("GUIDED")
            firmware.send_command("COMPONENT_ARM_DISARM", 1)
            firmware.send_command("NAV_TAKEOFF", 0, 0, 0, 0, 0, 0, height)
    for name, rate in STREAM_RATES_HZ.items():
        firmware.request_message(name, rate)
    return state
