"""Folders, tables and public formats, each giving the same rows."""

from tfrecords_builder.sources.listing import list_images

__all__ = ["list_images"]
