"""`osr.train`: from labeled data to a calibrated recognizer."""
