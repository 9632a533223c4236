"""An `MjModel` as a graph, in MuJoCo's own stages. `forward.py` shows their order.

A reference such as [Computation: Contact] names a chapter of MuJoCo's documentation and a section in it.
"""
