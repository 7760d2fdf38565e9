"""`lm`, and what is asked of its models."""
