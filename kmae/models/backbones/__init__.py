"""The networks that turn pixels into features."""
