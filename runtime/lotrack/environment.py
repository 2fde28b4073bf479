"""Defaults for environment variables that libraries read at import time. Existing values take precedence."""

import os
import platform

# Official onnxruntime builds otherwise store a machine identifier and send it to Microsoft with usage events.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if platform.machine() == "aarch64":
    # The OpenBLAS in numpy 1.19.5 detects the CPU type with an instruction that the Jetson Nano's kernel forbids.
    os.environ.setdefault("OPENBLAS_CORETYPE", "ARMV8")
