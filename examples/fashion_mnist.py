# Trains on six of Fashion-MNIST's ten classes, and calibrates a recognizer to reject the rest.
#
#     python examples/fashion_mnist.py DATA_DIR    # DATA_DIR contains fashion_mnist_train.npz
#     python examples/recognize_one.py fashion_mnist.keras image.png
import sys

import keras

import keras_osr as osr

images, labels, names = osr.data.load_dataset("fashion_mnist", "train", data_dir=sys.argv[1])
x, y = images[labels < 6], labels[labels < 6]

model = keras.Sequential([osr.encoders.compact(x.shape[1:]), keras.layers.Dense(6)])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["acc"])
model.fit(x[:-2000], y[:-2000], batch_size=128, epochs=2, verbose=2)

# The last 2,000 images are used only for calibration.
recognizer = osr.Recognizer(model, scorer="max_logit", class_names=names[:6])
recognizer.calibrate(x[-2000:], y[-2000:], accept_rate=0.95).save("fashion_mnist.keras")
