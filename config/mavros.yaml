# A PX4 or ArduPilot drone. Launch with autopilot:=mavros, px4 or ardupilot.
# Copy this file, and uncomment what differs on your drone. docs/topics.md lists every parameter.

/**/detector:
  ros__parameters:
    model: aerial                      # or aruco, or the file that `ql-tracker train` made

/**/fusion:
  ros__parameters:
    # mount:                           # unless given, from TF, the gimbal, or else straight down
    #   position: [0.0, 0.0, 0.0]      # forward, left and up from the autopilot (m)
    #   angles: [0.0, 90.0, 0.0]       # roll, pitch, yaw; a pitch of 90 looks straight down
    target:
      height: 0.0                      # of the part that the camera sees, above the ground (m)
    odometry:                          # used where the autopilot reports no accuracy
      position_std: [1.5, 1.5, 1.0]    # m
      attitude_std: [1.0, 1.0, 3.0]    # degrees
