<?xml version="1.0"?>
<!-- The simulated arm of adaptd.sim.arm, as roughly as URDFs often are: masses up to a quarter off, and no friction. -->
<robot name="arm">
  <link name="ground"/>
  <joint name="base" type="continuous">
    <parent link="ground"/>
    <child link="column"/>
    <axis xyz="0 0 1"/>
    <limit effort="150" velocity="10"/>
  </joint>
  <link name="column">
    <inertial>
      <origin xyz="0 0 0.2"/>
      <mass value="5"/>
      <inertia ixx="0.08" ixy="0" ixz="0" iyy="0.08" iyz="0" izz="0.01"/>
    </inertial>
  </link>
  <joint name="shoulder" type="revolute">
    <parent link="column"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.4"/>
    <axis xyz="0 -1 0"/>
    <limit effort="150" velocity="10" lower="-3" upper="3"/>
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="0.2 0 0"/>
      <mass value="2"/>
      <inertia ixx="0.002" ixy="0" ixz="0" iyy="0.03" iyz="0" izz="0.03"/>
    </inertial>
  </link>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0.4 0 0"/>
    <axis xyz="0 -1 0"/>
    <limit effort="150" velocity="10" lower="-3" upper="3"/>
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="0.18 0 0"/>
      <mass value="1.5"/>
      <inertia ixx="0.001" ixy="0" ixz="0" iyy="0.02" iyz="0" izz="0.02"/>
    </inertial>
  </link>
</robot>
