# One object on the ground, in the frame of the enclosing TrackArray.

uint32 id                                # Never reused while the node runs.
string label                             # The class name or the fiducial's ID; empty if unknown.
string state                             # One of the constants of TrackStatus.
geometry_msgs/PoseWithCovariance pose    # Only a fiducial has a yaw; an unknown angle's variance is pi^2 / 3.
geometry_msgs/TwistWithCovariance twist  # The horizontal velocity, in world axes.
