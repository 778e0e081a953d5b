"""`keras-osr demo`."""

import click


@click.command()
@click.option("--epochs", default=15, show_default=True, type=click.IntRange(min=1))
def demo(epochs: int) -> None:
    """Train on the digits 0 to 5, and test with 6 to 9 as unknown. Downloads nothing."""
    import keras

    import keras_osr as osr

    keras.utils.set_random_seed(0)
    digits = osr.data.load_digits()
    model = keras.Sequential([osr.encoders.compact((8, 8, 1)), osr.layers.VMFPrototypes(6)])
    schedule = keras.optimizers.schedules.CosineDecay(2e-3, epochs * len(digits.y_train) // 32)
    model.compile(keras.optimizers.Adam(schedule), osr.losses.GvMFSL(label_smoothing=0.1))

    def print_metrics(epoch: int, logs: dict[str, float]) -> None:
        line = "accuracy {test_known_accuracy:.3f}  AUROC {test_auroc:.3f}  OSCR {test_oscr:.3f}"
        click.echo(f"epoch {epoch + 1:2}  {line.format(**logs)}")

    click.echo(f"Training on {len(digits.y_train)} of scikit-learn's digits, from 0 to 5.")
    callbacks = [
        osr.callbacks.OpenSetEvaluation(digits.x_test, digits.y_test, prefix="test_"),
        keras.callbacks.LambdaCallback(on_epoch_end=print_metrics),
    ]
    model.fit(digits.x_train, digits.y_train, epochs=epochs, callbacks=callbacks, verbose=0)

    recognizer = osr.Recognizer(model, scorer="max_logit")
    recognizer.calibrate(digits.x_held_out, digits.y_held_out, accept_rate=0.95)
    evaluation = osr.report.summarize(recognizer, digits.x_test, digits.y_test)
    accepted, rejected = evaluation.known["kept"], evaluation.unknown["rejected"]
    click.echo(f"Accepted {accepted.count} of {accepted.total} known test digits (target: 95%).")
    click.echo(f"Rejected {rejected.count} of {rejected.total} unknown test digits (6 to 9).")
