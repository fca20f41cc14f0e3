"""Many objects and several drones, against image-space trackers and Stone Soup."""
