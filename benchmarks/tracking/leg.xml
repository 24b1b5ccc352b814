<mujoco model="leg">
  <option timestep="0.002"/>
  <default>
    <joint axis="0 1 0" damping="0.2" frictionloss="0.2" armature="0.02"/>
    <geom type="capsule" size="0.025" contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <body name="thigh" pos="0 0 1">
      <joint name="hip"/>
      <geom fromto="0 0 0 0 0 -0.3" mass="1.5"/>
      <body name="shin" pos="0 0 -0.3">
        <joint name="knee"/>
        <geom fromto="0 0 0 0 0 -0.3" mass="0.8"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="hip" joint="hip"/>
    <motor name="knee" joint="knee"/>
  </actuator>
</mujoco>
