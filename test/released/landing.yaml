# The drone sinks from 30 m to 2 m over a moving 1 m marker.

/**/simulator:
  ros__parameters:
    scenario: landing
    conditions: steady  # `hard` gives plain GPS in place of RTK

/**/detector:
  ros__parameters:
    model: marker

/**/fusion:
  ros__parameters:
    target:
      motion: manoeuvring
