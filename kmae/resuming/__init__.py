"""Checkpoints, and what keeps them safe from a second process and from signals."""

from kmae.resuming.checkpoints import Checkpoints

__all__ = ["Checkpoints"]
