"""A ROS 2 bridge to one parameter set of an adaptd daemon. See docs/ros2.md."""
