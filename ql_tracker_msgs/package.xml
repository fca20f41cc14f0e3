<?xml version="1.0"?>
<package format="3">
  <name>ql_tracker_msgs</name>
  <version>0.2.0</version>
  <description>Detections with a covariance, and the state of a track.</description>
  <maintainer email="maintainers@example.invalid">ql_tracker maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>geometry_msgs</depend>
  <depend>std_msgs</depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
