"""MuJoCo's dynamics for small models, written once in 3-D vector maths and traced into machine code."""
