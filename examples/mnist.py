"""Trains an open-set classifier on six MNIST digits with Keras' `compile` and `fit`.

    python examples/mnist.py arpl --cd
    python examples/mnist.py gvmfsl --data-dir DIR    # DIR has mnist_train.npz and mnist_test.npz

Without --data-dir, MNIST is loaded from tensorflow-datasets: pip install ".[datasets]".
Test metrics are logged per epoch but select nothing: the last epoch is reported.
"""

import argparse
import math
import time

import keras

import keras_osr as osr

BATCH_SIZE = 128
METHODS = {
    "msp": lambda: (
        [keras.layers.Dense(6)],
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    ),
    "gcpl": lambda: ([osr.layers.EuclideanPrototypes(6)], osr.losses.GCPL()),
    "slcpl": lambda: ([osr.layers.EuclideanPrototypes(6, spread=1.0)], osr.losses.GCPL()),
    "rpl": lambda: ([osr.layers.ReciprocalPoints(6, adversarial=False)], osr.losses.RPL()),
    "arpl": lambda: ([osr.layers.ReciprocalPoints(6)], osr.losses.ARPL()),
    "gvmfsl": lambda: (
        [osr.layers.NormalizedProjection(128), osr.layers.VMFPrototypes(6)],
        osr.losses.GvMFSL(label_smoothing=0.1),
    ),
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("method", choices=METHODS)
parser.add_argument("--cd", action="store_true", help="add CDLoss")
parser.add_argument("--split", type=int, default=0, help="a published split, from 0 to 4")
parser.add_argument(
    "--epochs", type=int, help="by default 8, or 4 with MixUp, which doubles the step time"
)
parser.add_argument("--data-dir")
args = parser.parse_args()

known_classes = osr.protocols.get_split("mnist", args.split).known
train, test = (osr.data.load_dataset("mnist", name, args.data_dir) for name in ("train", "test"))
y_train, y_test = (osr.data.select_known(subset.labels, known_classes) for subset in (train, test))
x_train, y_train = train.images[y_train != osr.UNKNOWN], y_train[y_train != osr.UNKNOWN]

keras.utils.set_random_seed(0)
head, loss = METHODS[args.method]()
classifier = keras.Sequential([osr.encoders.compact((28, 28, 1)), *head])
# Cosine logits discard the feature norm, so the vMF head needs MixUp and a norm-based scorer.
use_mixup = args.method == "gvmfsl"
scorer = {"arpl": "max_logit", "gvmfsl": "max_logit+feature_norm"}.get(args.method, "max_softmax")
model = osr.models.AugmentedModel(classifier, osr.augmentation.PadCrop(2), mixup=use_mixup)

epochs = args.epochs or (4 if use_mixup else 8)
total_steps = epochs * math.ceil(len(y_train) / BATCH_SIZE)
learning_rate = keras.optimizers.schedules.CosineDecay(
    2e-4, 0.9 * total_steps, warmup_target=0.01, warmup_steps=0.1 * total_steps
)
model.compile(
    keras.optimizers.AdamW(learning_rate, weight_decay=0.3),
    osr.losses.CDLoss(loss) if args.cd else loss,
    metrics=["accuracy"],
)
evaluation = osr.callbacks.OpenSetEvaluation(
    test.images, y_test, scorer=scorer, adapt_data=(x_train[:2000], y_train[:2000]), prefix="test_"
)

start_time = time.perf_counter()
history = model.fit(x_train, y_train, BATCH_SIZE, epochs, verbose=2, callbacks=[evaluation])
final_metrics = {key: 100 * values[-1] for key, values in history.history.items()}
print(
    f"AUROC {final_metrics['test_auroc']:.2f}, OSCR {final_metrics['test_oscr']:.2f}, "
    f"accuracy {final_metrics['test_known_accuracy']:.2f}, "
    f"in {time.perf_counter() - start_time:.0f} s"
)
