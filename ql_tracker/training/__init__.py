"""Data sets, fitting and calibration of detectors; the only user of PyTorch."""
