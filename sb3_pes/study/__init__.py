"""Many zoo runs at once, and the tables and figures made from them."""
