"""A Jetson's sensors: power, memory and temperature from jetson-stats, and throttling from sysfs."""

import re
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from lotrack import LoTrackError
from lotrack.console import require_extra
from lotrack.system import is_jetson

SYSFS_CLASS_DIRECTORY = Path("/sys/class")
SAMPLE_INTERVAL = 0.2  # seconds
THROTTLE_TYPE_PATTERN = re.compile("balanced|heavy|throttle|cpufreq|devfreq")  # cooling devices that lower a clock
SERVICE_REQUIREMENTS = (
    "energy reads the sensors through jtop.service, which must run on the host with the same minor version of "
    "jetson-stats as this client; a container also needs -v /run/jtop.sock:/run/jtop.sock"
)


class SensorSample(NamedTuple):
    time: float  # `time.monotonic()`, which is the same clock in all processes
    watts: Optional[float]  # None on a board without a power sensor
    memory_mb: float
    celsius: Optional[float]  # of the hottest sensor
    active_throttles: Optional[Tuple[str, ...]]  # None if the kernel exposes no throttling device
    overcurrent_count: int  # since boot


def _read_active_throttles() -> Optional[Tuple[str, ...]]:
    types = {
        path.parent: path.read_text().strip() for path in SYSFS_CLASS_DIRECTORY.glob("thermal/cooling_device*/type")
    }
    throttles = {device: name for device, name in types.items() if THROTTLE_TYPE_PATTERN.search(name)}
    if not throttles:
        return None
    return tuple(name for device, name in throttles.items() if int((device / "cur_state").read_text()))


class JetsonMonitor:
    """Records a sample on every update of a jtop `client`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._samples: List[SensorSample] = []
        client.attach(self._record_sample)

    def get_samples(self, start_time: float, end_time: float) -> List[SensorSample]:
        self._client.ok(spin=True)  # re-raises any exception of the client's thread
        return [sample for sample in self._samples if start_time <= sample.time <= end_time]

    def get_power_settings(self) -> Dict[str, Any]:
        mode, clocks = self._client.nvpmodel, self._client.jetson_clocks
        return {"power_mode": getattr(mode, "name", None), "jetson_clocks": None if clocks is None else bool(clocks)}

    def _record_sample(self, client: Any) -> None:
        milliwatts = client.power.get("tot", {}).get("power")
        sample = SensorSample(
            time.monotonic(),
            milliwatts / 1000 if milliwatts else None,
            client.memory["RAM"]["used"] / 1024,
            max((sensor["temp"] for sensor in client.temperature.values() if sensor["online"]), default=None),
            _read_active_throttles(),
            sum(int(path.read_text()) for path in SYSFS_CLASS_DIRECTORY.glob("hwmon/hwmon*/oc?_event_cnt")),
        )
        self._samples.append(sample)


@contextmanager
def open_monitor() -> Iterator[Optional[JetsonMonitor]]:
    """Yield a monitor, or None if this machine is not a Jetson."""
    if not is_jetson():
        yield None
        return
    with require_extra("jetson"):
        from jtop import JtopException, jtop
    try:
        with jtop(interval=SAMPLE_INTERVAL) as client:
            yield JetsonMonitor(client)
    except JtopException as error:
        raise LoTrackError(f"jetson-stats: {error} ({SERVICE_REQUIREMENTS})") from error
