"""The run directory that every job writes."""
