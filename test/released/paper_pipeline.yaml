# The paper's own pipeline (its Fig. 5) in place of ours, in the scenario of paper.yaml.

/**/simulator:
  ros__parameters:
    scenario: paper
    seed: 0             # as in the paper, the auxiliary network knows this one background

/**/detector:
  ros__parameters:
    model: paper_dense  # 900-225-113-120-2, tanh
    method: sl
    calibrated: false   # propagated noise is the whole covariance
    ground_flow: false

/**/fusion:
  ros__parameters:
    detection:
      network: paper_auxiliary  # 6-40-60-2, linearized by Eqs. 32-34
      bias_share: 0.0
    track:
      association: false
      start_confidence: 0.0
    # The rest is as in paper.yaml.
    step: 0.25
    drone: {motion: linear, transition: [0.9, 0.25, -0.01, 0.9], noise: [2.0, 0.6]}
    target:
      motion: linear
      transition: [0.9, 0.25, 0.0, -0.05, 0.9, 1.0, 0.0, 0.0, 0.7]
      noise: [0.48, 1.0, 0.102]
      speed: 3.0
    odometry: {white_share: 1.0, position_std: [1.0, 1.0, 0.0], attitude_std: [0.0, 0.0, 0.0]}
