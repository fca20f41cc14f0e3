# A parked target in survey photos taken seconds apart, with plain GPS.

/**/fusion:
  ros__parameters:
    target:
      motion: parked
    odometry:           # used where the messages report no covariance
      position_std: [0.7, 0.7, 1.0]
      attitude_std: [0.7, 0.7, 1.5]
      white_share: 0.3  # stamps in whole seconds make much of the error new in each photo
    track:
      timeout: 60.0
