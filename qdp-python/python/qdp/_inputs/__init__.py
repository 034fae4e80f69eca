"""The kinds of data, and how each reaches the core."""
