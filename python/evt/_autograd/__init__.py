"""Derivatives of epilogues and prebuilt fusions."""

from .function import differentiate

__all__ = ["differentiate"]
