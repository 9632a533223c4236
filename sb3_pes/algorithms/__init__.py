"""The four algorithms: their settings, their loop, saving, and SB3's callbacks and logs."""
