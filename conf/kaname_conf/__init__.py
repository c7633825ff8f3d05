"""Presets and cluster profiles."""
