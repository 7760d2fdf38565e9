"""Plain arrays and names to text."""
