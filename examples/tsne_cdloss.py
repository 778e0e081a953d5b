"""t-SNE of a classifier's features, trained without and with CDLoss, as in that paper's Figure 3.

The digits 0, 1, 5 and 7 are unknown, as in the paper. Both models start from the same weights.

    python examples/tsne_cdloss.py                        # scikit-learn's digits; no download
    python examples/tsne_cdloss.py --dataset mnist --data-dir DIR --epochs 3
"""

import argparse

import keras
from matplotlib.figure import Figure

import keras_osr as osr

KNOWN_CLASSES = (2, 3, 4, 6, 8, 9)


def load_arrays(dataset, data_dir):
    if dataset == "digits":
        digits = osr.data.load_digits(KNOWN_CLASSES)
        return digits.x_train, digits.y_train, digits.x_test, digits.y_test
    train, test = (osr.data.load_dataset(dataset, name, data_dir) for name in ("train", "test"))
    y_train, y_test = (
        osr.data.select_known(subset.labels, KNOWN_CLASSES) for subset in (train, test)
    )
    is_known = y_train != osr.UNKNOWN
    return train.images[is_known], y_train[is_known], test.images, y_test


def train_classifier(x, y, loss, epochs, seed):
    encoder = osr.encoders.compact(x.shape[1:], width=16, seed=seed)
    head = keras.layers.Dense(
        len(KNOWN_CLASSES), kernel_initializer=keras.initializers.GlorotUniform(seed)
    )
    model = keras.Sequential([encoder, head])
    model.compile("adam", loss)
    model.fit(x, y, epochs=epochs, shuffle=False, verbose=0)  # Same batches for both losses.
    return model


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", choices=["digits", "mnist"], default="digits")
    parser.add_argument("--data-dir", help="contains mnist_train.npz and mnist_test.npz")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", default="tsne_cdloss.png")
    options = parser.parse_args(argv)

    x_train, y_train, x_test, y_test = load_arrays(options.dataset, options.data_dir)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    losses = {"Cross-entropy": cross_entropy, "With CDLoss": osr.losses.CDLoss(base=cross_entropy)}
    figure = Figure((11, 4.5), layout="constrained")
    for ax, (name, loss) in zip(figure.subplots(1, 2), losses.items(), strict=True):
        model = train_classifier(x_train, y_train, loss, options.epochs, options.seed)
        outputs = osr.models.find_outputs(model).network.predict(x_test, 256, verbose=0)
        title = f"{name}: max-logit AUROC {osr.metrics.auroc(y_test, outputs['logits'].max(1)):.3f}"
        osr.plots.plot_tsne(outputs["features"], y_test, KNOWN_CLASSES, seed=options.seed, ax=ax)
        ax.set_title(title)
        print(title)
    figure.savefig(options.out, dpi=130)
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
