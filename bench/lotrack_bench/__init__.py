"""`lo-bench`: accuracy, robustness, speed, memory and energy of lo-track and baseline trackers."""

import os

os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")  # OpenCV 5 logs a warning each time that it loads a tracker

import lotrack  # noqa: F401 (sets environment variables that numpy and onnxruntime read on import)
