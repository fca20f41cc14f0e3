"""The autopilots' message layouts that are stable, for bags that store no definitions (Humble)."""

AUTOPILOT_DEFINITIONS = {
    "geographic_msgs/msg/GeoPoint": "float64 latitude, float64 longitude, float64 altitude",
    "geographic_msgs/msg/GeoPose": "GeoPoint position, geometry_msgs/Quaternion orientation",
    "geographic_msgs/msg/GeoPoseStamped": "std_msgs/Header header, GeoPose pose",
    "mavros_msgs/msg/HomePosition": "std_msgs/Header header, geographic_msgs/GeoPoint geo, "
    "geometry_msgs/Point position, geometry_msgs/Quaternion orientation, "
    "geometry_msgs/Vector3 approach",
    "mavros_msgs/msg/GimbalDeviceAttitudeStatus": "std_msgs/Header header, uint8 target_system, "
    "uint8 target_component, uint16 flags, geometry_msgs/Quaternion q, "
    "float32 angular_velocity_x, float32 angular_velocity_y, float32 angular_velocity_z, "
    "uint32 failure_flags",
    "mavros_msgs/msg/GPSRAW": "std_msgs/Header header, uint8 fix_type, int32 lat, int32 lon, "
    "int32 alt, uint16 eph, uint16 epv, uint16 vel, uint16 cog, uint8 satellites_visible, "
    "int32 alt_ellipsoid, uint32 h_acc, uint32 v_acc, uint32 vel_acc, int32 hdg_acc, uint16 yaw, "
    "uint8 dgps_numch, uint32 dgps_age",
    "px4_msgs/msg/VehicleOdometry": "uint64 timestamp, uint64 timestamp_sample, uint8 pose_frame, "
    "float32[3] position, float32[4] q, uint8 velocity_frame, float32[3] velocity, "
    "float32[3] angular_velocity, float32[3] position_variance, float32[3] orientation_variance, "
    "float32[3] velocity_variance, uint8 reset_counter, int8 quality",
    "px4_msgs/msg/VehicleGlobalPosition": "uint64 timestamp, uint64 timestamp_sample, "
    "float64 lat, float64 lon, float32 alt, float32 alt_ellipsoid, bool lat_lon_valid, "
    "bool alt_valid, float32 delta_alt, float32 delta_terrain, uint8 lat_lon_reset_counter, "
    "uint8 alt_reset_counter, uint8 terrain_reset_counter, float32 eph, float32 epv, "
    "float32 terrain_alt, bool terrain_alt_valid, bool dead_reckoning",
}
"""Each type's fields, separated by commas."""
