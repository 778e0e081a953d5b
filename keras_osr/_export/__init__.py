"""Converters to formats that run without Keras."""
