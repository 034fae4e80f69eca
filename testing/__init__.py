"""The test suite, and the oracle that the benchmark shares with it."""
