"""What an encoding does, as plain data, and how that reaches the core."""
