"""Helpers that every part shares. Nothing here is public."""
