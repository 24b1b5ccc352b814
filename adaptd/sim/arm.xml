<!-- A three-joint arm: a turning base, a shoulder and an elbow. At zero angles it points along x. -->
<mujoco model="adaptd arm">
  <compiler angle="radian"/>
  <option timestep="0.001" integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <default>
    <joint armature="0.1"/>
    <geom type="capsule" rgba="0.75 0.78 0.82 1"/>
    <motor ctrlrange="-150 150"/>
  </default>
  <worldbody>
    <light pos="0 -1 2"/>
    <body name="column">
      <joint name="base" axis="0 0 1"/>
      <geom fromto="0 0 0 0 0 0.4" size="0.06" mass="4"/>
      <body name="upper arm" pos="0 0 0.4">
        <joint name="shoulder" axis="0 -1 0"/>
        <geom fromto="0 0 0 0.4 0 0" size="0.045" mass="2.5"/>
        <body name="forearm" pos="0.4 0 0">
          <joint name="elbow" axis="0 -1 0"/>
          <geom fromto="0 0 0 0.35 0 0" size="0.035" mass="1.5"/>
          <!-- A payload is a point mass added to the gripper's. -->
          <body name="gripper" pos="0.38 0 0">
            <geom type="sphere" size="0.04" mass="0.3" rgba="0.15 0.45 0.85 1"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="base"/>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
  </actuator>
</mujoco>
