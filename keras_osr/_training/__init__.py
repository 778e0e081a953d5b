"""The training loop and its optimizers. It knows no method."""
