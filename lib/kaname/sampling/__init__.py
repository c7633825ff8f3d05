"""Rejection sampling of controlled language, and its fidelity."""
