"""Online calibration of the extrinsics, time offset, intrinsics, drift and terrain."""
