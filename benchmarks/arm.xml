<mujoco model="desk-top arm">
  <option timestep="0.004" integrator="implicitfast"/>
  <default>
    <joint range="-120 120" damping="0.05" armature="0.005" frictionloss="0.03"/>
    <geom type="capsule" size="0.015"/>
    <position kp="12" kv="0.4" ctrlrange="-1.5 1.5" forcerange="-4 4"/>
  </default>
  <worldbody>
    <geom type="plane" size="1 1 0.1"/>
    <body pos="0 0 0.05">
      <joint name="base" axis="0 0 1"/>
      <geom fromto="0 0 0 0 0 0.25"/>
      <body pos="0 0 0.25">
        <joint name="shoulder" axis="0 1 0"/>
        <geom fromto="0 0 0 0.15 0 0"/>
        <body pos="0.15 0 0">
          <joint name="elbow" axis="0 1 0"/>
          <geom fromto="0 0 0 0.12 0 0"/>
          <body name="payload" pos="0.12 0 0">
            <geom type="sphere" size="0.02"/>
            <site name="tip"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="base"/>
    <position joint="shoulder"/>
    <position joint="elbow"/>
  </actuator>
  <sensor>
    <framepos objtype="site" objname="tip"/>
    <jointpos joint="base"/>
    <jointpos joint="shoulder"/>
    <jointpos joint="elbow"/>
    <gyro site="tip"/>
    <accelerometer site="tip"/>
  </sensor>
</mujoco>
