"""Metrics, the linear baseline and the calibration that blends it with a network."""
