# A drone with a 640x480 colour camera follows a car. These are the nodes' defaults: the file is
# here to copy and change. docs/topics.md lists every parameter.

/**/simulator:
  ros__parameters:
    scenario: aerial
    conditions: steady  # `hard` adds dusk, occlusion, look-alikes and plain GPS
    seed: 0
    ground: ""          # a top-down photo; empty for procedural farmland
    ground_scale: 0.05  # the photo's metres a pixel

/**/detector:
  ros__parameters:
    model: aerial       # a shipped model's name, or the path of your own

/**/fusion:
  ros__parameters:
    filter: quasilinear
    odometry:
      drift_time: 30.0  # how long position and attitude errors persist (s)
    target:
      motion: manoeuvring
    track:
      timeout: 5.0      # an unseen target is lost after this long (s)
