"""The box tracker and third-party YOLOs on real drone video."""
