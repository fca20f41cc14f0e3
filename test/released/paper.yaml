# The paper's appendix A.5: 30x30 grey images of a sinc-shaped target, four a second.
# One cell is 1 m. As in the paper, the filter is given the true dynamics.

/**/simulator:
  ros__parameters:
    scenario: paper
    conditions: steady  # `hard` lets the noise wander between 0.05 and 0.9

/**/detector:
  ros__parameters:
    model: paper
    ground_flow: true   # the ground's shift between images steadies the noisy odometry

/**/fusion:
  ros__parameters:
    step: 0.25
    drone:              # Eq. 50
      motion: linear
      transition: [0.9, 0.25,
                   -0.01, 0.9]
      noise: [2.0, 0.6]
    target:             # Eq. 51; the third state stands for the moving average in its noise
      motion: linear
      transition: [0.9, 0.25, 0.0,
                   -0.05, 0.9, 1.0,
                   0.0, 0.0, 0.7]
      noise: [0.48, 1.0, 0.102]
      speed: 3.0
    odometry:           # white errors in x and y only; height and attitude are exact
      white_share: 1.0
      position_std: [1.0, 1.0, 0.0]
      attitude_std: [0.0, 0.0, 0.0]
    detection:
      flow_std: 0.05    # px; small, as the rounding to whole cells does not add up over frames
