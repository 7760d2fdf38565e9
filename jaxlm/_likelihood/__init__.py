"""The normal likelihood, and fits that need iteration."""
