<mujoco model="gantry crane">
  <option timestep="0.01" integrator="RK4"/>
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <light pos="0 -2 3"/>
    <body name="trolley" pos="0 0 1">
      <joint name="x" type="slide" axis="1 0 0" range="-1.5 1.5" damping="1"/>
      <joint name="y" type="slide" axis="0 1 0" range="-1.5 1.5" damping="1"/>
      <geom type="box" size="0.1 0.1 0.05" mass="2"/>
      <body name="cable">
        <joint axis="1 0 0" damping="0.01"/>
        <joint axis="0 1 0" damping="0.01"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.8" size="0.005" mass="0.05"/>
        <geom type="sphere" pos="0 0 -0.8" size="0.08" mass="1"/>
        <site name="load" pos="0 0 -0.8"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x" gear="15" ctrlrange="-1 1"/>
    <motor joint="y" gear="15" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
