"""Training for lo-track's models: data, augmentation, networks and the trainer behind `lo-train`."""

import lotrack  # noqa: F401 (it must be imported before onnxruntime)
