"""No test here reads a real sensor: jetson-stats and sysfs are fakes."""

import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from bench_helpers import get_error_message, run_bench, without_plots, write_sequence  # noqa: F401

from lotrack_bench import energy, jetson_monitor
from lotrack_bench.cli import main
from lotrack_bench.jetson_monitor import SensorSample
from lotrack_bench.worker import WorkloadResult

WORKLOAD = WorkloadResult("cpu", 100.0, 110.0, 50.0)


class JtopException(Exception):
    pass


class FakeJtop(threading.Thread):
    """Has the interface of jetson-stats 4.3.2's client, and reports a constant 4.5 W."""

    def __init__(self, interval):
        super().__init__(daemon=True)
        self.power = {"rail": {}, "tot": {"power": 4500, "name": "POM_5V_IN"}}
        self.memory = {"RAM": {"used": 1536 * 1024}}
        self.temperature = {"CPU": {"temp": 61.5, "online": True}, "PMIC": {"temp": 100.0, "online": False}}
        self.nvpmodel, self.jetson_clocks = SimpleNamespace(name="MAXN"), False
        self.observers, self.stopped = [], threading.Event()

    def attach(self, observer):
        self.observers.append(observer)

    def run(self):
        while not self.stopped.wait(0.005):
            for observer in self.observers:
                observer(self)

    def ok(self, spin=False):
        return True

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stopped.set()
        self.join()


@pytest.fixture
def sequence_on_fake_jetson(tmp_path, monkeypatch):
    def run_fake_workload(spec, sequences, frame_count):
        start = time.monotonic()
        time.sleep(0.3 if frame_count else 0)
        return WorkloadResult(spec and "tensorrt", start, time.monotonic(), 50.0)

    for index, (device_type, state) in enumerate((("pwm-fan", 3), ("cpu-balanced", 2), ("gpu-balanced", 0))):
        device = tmp_path / f"sys/thermal/cooling_device{index}"
        device.mkdir(parents=True)
        (device / "type").write_text(f"{device_type}\n")
        (device / "cur_state").write_text(f"{state}\n")
    monkeypatch.setattr(energy, "run_in_subprocess", run_fake_workload)
    monkeypatch.setattr(jetson_monitor, "SYSFS_CLASS_DIRECTORY", tmp_path / "sys")
    monkeypatch.setattr(jetson_monitor, "is_jetson", lambda: True)
    monkeypatch.setitem(sys.modules, "jtop", SimpleNamespace(jtop=FakeJtop, JtopException=JtopException))
    write_sequence(tmp_path / "car", 2)
    return tmp_path / "car"


def make_samples(times, watts, overcurrents_per_sample=0):
    return [
        SensorSample(timestamp, power, 900, None, None, overcurrents_per_sample * index)
        for index, (timestamp, power) in enumerate(zip(times, watts))
    ]


def test_other_machines_report_memory_but_not_energy(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(jetson_monitor, "is_jetson", lambda: False)
    write_sequence(tmp_path / "car", 5)
    large_array = np.ones(400 << 20, np.uint8)  # the parent's memory must not be counted
    results = run_bench(tmp_path / "out", "energy", tmp_path / "car", "--frames", 20, "--backend", "cpu")
    tracker, decode_only = results["rows"]
    assert 10 < decode_only["process_peak_mb"] < tracker["process_peak_mb"] < large_array.nbytes >> 20
    assert (tracker["watts"], tracker["wh_per_3000_frames"], results["board"]) == (None, None, None)
    assert "no power sensor" in capsys.readouterr().out


def test_subprocess_error_is_reported_by_the_command(tmp_path, capsys):
    write_sequence(tmp_path / "car", 2)
    assert "backend 'abacus'" in get_error_message(
        capsys, "energy", tmp_path / "car", "--backend", "abacus", "-o", tmp_path
    )


@pytest.mark.usefixtures("without_plots")
def test_fake_jetson_reports_watt_hours_power_mode_and_throttling(sequence_on_fake_jetson, tmp_path, capsys):
    results = run_bench(tmp_path / "out", "energy", sequence_on_fake_jetson, "--frames", 1500)
    row = results["rows"][0]
    assert row["wh_per_3000_frames"] == pytest.approx(2 * 4.5 * row["seconds"] / 3600)
    assert (row["board_peak_mb"], row["celsius"], row["throttling"]) == (1536, 61.5, ["cpu-balanced"])
    assert results["board"] == {"power_mode": "MAXN", "jetson_clocks": False}
    assert "MAXN" in capsys.readouterr().out


def test_error_for_a_stopped_service_states_its_requirements_in_one_line(
    sequence_on_fake_jetson, tmp_path, monkeypatch, capsys
):
    def raise_service_error(self):
        raise JtopException("The jtop.service is not active. Please run:\nsudo systemctl restart jtop.service")

    monkeypatch.setattr(FakeJtop, "start", raise_service_error)
    assert main(["energy", str(sequence_on_fake_jetson), "-o", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "not active" in line and "same minor version" in line and "/run/jtop.sock" in line


def test_uneven_samples_are_weighted_by_duration():
    metrics = energy.summarize_samples(make_samples([100, 101, 102, 103, 109], [2, 2, 2, 2, 7], 1), WORKLOAD, 3000)
    assert metrics["wh_per_3000_frames"] == pytest.approx((6 * 2 + 4 * 7) / 3600)
    assert metrics["throttling"] == ["over-current"]


@pytest.mark.parametrize("watts, expected_reason", [([4, 4], "too short"), ([None] * 6, "no power sensor")])
def test_unmeasured_energy_is_not_estimated(watts, expected_reason):
    metrics = energy.summarize_samples(make_samples(range(101, 110), watts), WORKLOAD, 3000)
    assert (metrics["wh_per_3000_frames"], metrics["throttling"]) == (None, None)
    assert expected_reason in metrics["no_power"]
