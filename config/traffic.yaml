# One to four drones orbit a crossing with 30 cars and 20 pedestrians. The shipped model detects the cars.

/**/simulator:
  ros__parameters:
    scenario: traffic
    drones: 1

/**/detector:
  ros__parameters:
    model: aerial

/**/fusion:
  ros__parameters:
    target:
      motion: manoeuvring
