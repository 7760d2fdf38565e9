"""Only what the pickles of jaxlm 0.2.1 name."""
