"""Training runs: their data, their folder, their stages, and prediction from them."""
