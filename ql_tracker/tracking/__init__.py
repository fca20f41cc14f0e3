"""From odometry and scans to tracks. The main step is `filter.process_scan`."""
