"""Track-to-track fusion of several drones, each with its own tracker."""
