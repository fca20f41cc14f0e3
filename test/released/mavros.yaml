# A PX4 or ArduPilot drone behind MAVROS, with odom:=/mavros/local_position/odom.
# Copy this file and change what differs on your drone. docs/topics.md lists every parameter.

/**/detector:
  ros__parameters:
    model: aerial                    # or the file that `ql-tracker train` made

/**/fusion:
  ros__parameters:
    odometry:
      twist_frame: body              # MAVROS turns the velocity into base_link
      # Its covariance is all zero unless the autopilot streams LOCAL_POSITION_NED_COV, and never
      # covers the attitude, so these are used. They suit plain GPS; with RTK, try 0.05 m.
      position_std: [1.5, 1.5, 1.0]  # m
      attitude_std: [1.0, 1.0, 3.0]  # degrees
    mount:                           # left as it is, TF gives the mount if it has the camera
      position: [0.0, 0.0, 0.0]      # forward, left and up from the autopilot (m)
      angles: [0.0, 90.0, 0.0]       # roll, pitch, yaw; a pitch of 90 looks straight down
    ground:
      height: 0.0                    # z = 0 is where the autopilot's estimator started
      height_std: 0.5                # raise it over uneven ground (m)
    target:
      height: 0.0                    # of the part that the camera sees, above the ground (m)
    detection:
      stamp_offset: 0.0              # -0.05 if images are stamped 50 ms after their exposure
    datum: [0.0, 0.0, 0.0]           # /mavros/global_position/gp_origin, to get target/fix
