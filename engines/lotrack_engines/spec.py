"""The types, constants and logger that the package's modules share."""

import logging
from pathlib import Path
from typing import Dict, FrozenSet, NamedTuple, Tuple

FP16, FP32 = "FP16", "FP32"
PRECISIONS = (FP16, FP32)  # in order of preference

logger = logging.getLogger("lotrack.engines")


class EngineError(Exception):
    """An engine cannot be built, loaded or run. The message is one line."""


class EngineSpec(NamedTuple):
    """An ONNX graph with static shapes and float32 inputs and outputs."""

    name: str
    path: Path
    sha256: str  # of the file at `path`
    shapes: Dict[str, Tuple[int, ...]]  # of the inputs and outputs, by tensor name
    pixel_inputs: FrozenSet[
        str
    ]  # inputs that hold integers from 0 to 255; the engine may take them as uint8 or float16
