<launch>
  <arg name="set" description="The parameter set to bridge"/>
  <arg name="name" default="adaptd" description="The node's name, which starts its topics and services"/>
  <arg name="endpoint" default="" description="The daemon; by default ADAPTD_ENDPOINT, or this user's"/>
  <arg name="key" default="" description="A key file, for a daemon on another machine"/>
  <arg name="publish_hz" default="0.0" description="Publish at most this often; 0 for the set's rate_hz"/>

  <node pkg="adaptd_ros" exec="bridge" name="$(var name)" output="screen">
    <param name="set" value="$(var set)" type="str"/>
    <param name="endpoint" value="$(var endpoint)" type="str"/>
    <param name="key" value="$(var key)" type="str"/>
    <param name="publish_hz" value="$(var publish_hz)"/>
  </node>
</launch>
