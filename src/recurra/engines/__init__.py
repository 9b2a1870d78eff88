"""Engines run a network for prediction."""
