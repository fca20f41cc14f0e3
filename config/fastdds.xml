<?xml version="1.0" encoding="UTF-8"?>
<!-- Settings for large images, for Fast DDS 2 (Humble, Jazzy).
     The nodes select their profile themselves. Give this one to a camera driver with:
     export FASTRTPS_DEFAULT_PROFILES_FILE=<this file> -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <!-- The default segment, 512 kB, is smaller than one frame. This one holds a 4K frame. -->
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
      <port_queue_capacity>4096</port_queue_capacity>
      <!-- Finding a killed node's port dead holds up its peers for this long: 1 s by default. -->
      <healthy_check_timeout_ms>100</healthy_check_timeout_ms>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <maxInitialPeersRange>32</maxInitialPeersRange>
    </transport_descriptor>
  </transport_descriptors>

  <participant profile_name="ql_tracker" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
      <!-- A restarted node that misses the first greetings is found at the next: 3 s by default. -->
      <builtin>
        <discovery_config>
          <leaseAnnouncement>
            <sec>0</sec>
            <nanosec>250000000</nanosec>
          </leaseAnnouncement>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>

  <!-- A lost reliable message holds up those behind it until the next heartbeat: 3 s by default. -->
  <publisher profile_name="ql_tracker_publisher" is_default_profile="true">
    <times>
      <heartbeatPeriod>
        <sec>0</sec>
        <nanosec>100000000</nanosec>
      </heartbeatPeriod>
    </times>
    <historyMemoryPolicy>PREALLOCATED_WITH_REALLOC</historyMemoryPolicy>
  </publisher>
</profiles>
