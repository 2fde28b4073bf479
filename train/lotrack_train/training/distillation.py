"""Feature distillation from a pretrained backbone."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from torch import Tensor, nn
from torch.nn import functional

from lotrack.errors import InputError


class Teacher:
    """An ONNX backbone that maps (1, 3, H, W) BGR, with values from 0 to 255, to one feature map."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            model = onnx.load(path)
            # Make the spatial dimensions dynamic, since the model may have been exported for another crop size.
            for dimension in model.graph.input[0].type.tensor_type.shape.dim[2:]:
                dimension.dim_param = "side"
            del model.graph.value_info[:]
            model.graph.output[0].type.tensor_type.ClearField("shape")
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            self._input_name = self._session.get_inputs()[0].name
            _, self.channel_count, _, _ = self.extract_features(np.zeros((1, 128, 128, 3), np.uint8)).shape
        except Exception as error:  # protobuf's and onnxruntime's exceptions have no other common base class
            raise InputError(f"{path}: not a valid teacher model: {' '.join(str(error).split())}") from error

    def extract_features(self, crops: np.ndarray) -> np.ndarray:
        """Map (N, size, size, 3) uint8 crops to (N, channels, rows, columns) features."""
        inputs = crops.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        return np.concatenate([self._session.run(None, {self._input_name: crop[None]})[0] for crop in inputs])


class DistillationHead(nn.Module):
    """Projects the student's features onto one teacher's. It is used only in training."""

    def __init__(self, student_channels: int, teacher_channels: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(student_channels, teacher_channels, 1)
        self.normalization = nn.BatchNorm2d(teacher_channels, affine=False)

    def forward(self, student_features: Tensor, teacher_features: Tensor) -> Tensor:
        """Return the mean squared error to the standardized `teacher_features`, which cover the first crops only."""
        rows, columns = student_features.shape[2:]
        targets = functional.adaptive_avg_pool2d(self.normalization(teacher_features), (rows, columns))
        return functional.mse_loss(self.projection(student_features[: len(targets)]).float(), targets)
