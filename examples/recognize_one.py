# Prints the class name, or "unknown", for one image.
#
#     python examples/recognize_one.py fashion_mnist.keras image.png
import sys

import keras

import keras_osr as osr

recognizer = keras.saving.load_model(sys.argv[1])
image = osr.data.read_photo(sys.argv[2], recognizer.input_shape[1:])
print(recognizer.recognize(image).names[0])
