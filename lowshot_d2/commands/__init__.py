"""A module for each ``lowshot`` sub-command, so that each imports only what it needs."""
