"""The linear model: fitting it and reading the result."""
