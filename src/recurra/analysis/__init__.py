"""Looks inside a network. `summary` and `gradients` take any torch module; `Model` has methods for the rest."""

from recurra.analysis.flow import gradients
from recurra.analysis.structure import summary

__all__ = ["gradients", "summary"]
