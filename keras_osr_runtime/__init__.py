"""The parts of keras_osr that need no Keras, for `keras_osr` and the command line alike.

Import the public names from `keras_osr`.
"""
