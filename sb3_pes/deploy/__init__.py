"""The noise-free controller: measuring it, and taking it out of Python."""
