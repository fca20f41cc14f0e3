"""Error and coverage of the tracker, against its floor, baselines and ablations."""
