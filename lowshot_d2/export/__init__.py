"""A run's model in forms that other programs load."""
