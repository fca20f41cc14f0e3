"""ArduPilot's firmware in closed loop with the detector, the tracker and the output."""
