"""Training runs: their data, their folder, their stages, and prediction from them."""

from .. import compat  # noqa: F401
