"""Jobs of many tests, many groups, or more rows than memory holds."""
