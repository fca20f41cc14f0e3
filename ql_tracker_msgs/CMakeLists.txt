cmake_minimum_required(VERSION 3.16)
project(ql_tracker_msgs)

find_package(ament_cmake REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/CandidateArray.msg
  msg/GroundFeatures.msg
  msg/PixelCandidate.msg
  msg/PixelDetection.msg
  msg/Track.msg
  msg/TrackArray.msg
  msg/TrackStatus.msg
  DEPENDENCIES geometry_msgs std_msgs
)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
