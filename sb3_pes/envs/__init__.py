"""All that is known about Gymnasium's and SB3's wrappers."""
