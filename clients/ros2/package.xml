<?xml version="1.0"?>
<package format="3">
  <name>adaptd_ros</name>
  <version>0.3.0</version>
  <description>Bridges one parameter set of an adaptd daemon to ROS 2 topics, services and diagnostics.</description>
  <maintainer email="adaptd@example.invalid">The adaptd project</maintainer>
  <license>Same as adaptd</license>

  <!-- It also needs the adaptd Python package, which has no rosdep key. -->
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
