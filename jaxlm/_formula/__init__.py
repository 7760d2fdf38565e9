"""A formula and a frame to a design."""
