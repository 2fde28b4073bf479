"""`lo-export`: converts a training checkpoint to a model directory."""

import lotrack  # noqa: F401 (sets environment variables that onnxruntime reads when it is imported)
