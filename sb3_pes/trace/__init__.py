"""An object's Python as a graph. Both arms of a branch run, under masks. Knows no RL."""
