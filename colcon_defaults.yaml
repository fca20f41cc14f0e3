# colcon stops at the first package.xml, and would miss the messages inside this package.
build:
  base-paths: [., ql_tracker_msgs]
test:
  base-paths: [., ql_tracker_msgs]
list:
  base-paths: [., ql_tracker_msgs]
