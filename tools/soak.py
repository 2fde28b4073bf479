"""Soak test of the onboard service: runs `lo-track` on a looping loopback stream while injecting seeded faults.

Linux only; needs the mavlink extra. Prints its figures as JSON, and exits with status 1 if a check failed.
"""

import argparse
import json
import os
import random
import re
import resource
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import cv2
from pymavlink.dialects.v20 import common as mavlink

from lotrack.media import ffmpeg
from lotrack.media.synthetic import generate_demo_frames

LOOPBACK = "127.0.0.1"
SYSTEM_ID, CAMERA_ID = 1, 100
FRAME_RATE = 10
# Durations in seconds.
ACK_TIMEOUT = 3.0
RECOVERY_TIMEOUT = 30.0
COMMAND_INTERVAL = 1.0
MAX_MEMORY_GROWTH = 10.0  # MB
RESTART_FRACTION = 1 / 3  # of the run; one process runs for the rest, so that a memory leak would show
FAULTS = ["camera", "link", "disk", "recording command"]
RESTART_SIGNALS = {"SIGTERM": signal.SIGTERM, "SIGKILL": signal.SIGKILL}
SELECTION = (mavlink.MAV_CMD_CAMERA_TRACK_RECTANGLE, 0.41, 0.69, 0.5, 0.78)
COMMANDS = [
    SELECTION,
    (mavlink.MAV_CMD_CAMERA_TRACK_POINT, 0.45, 0.73, 0.05),
    (mavlink.MAV_CMD_CAMERA_STOP_TRACKING,),
    (mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS),
]


def make_ffmpeg_command(*arguments: object) -> List[str]:
    return [ffmpeg.find_binary().path, "-v", "error", "-nostdin", *map(str, arguments)]


def find_free_port() -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        udp_socket.bind((LOOPBACK, 0))
        return int(udp_socket.getsockname()[1])


def write_clip(path: Path, width: int, height: int) -> Path:
    frames = b"".join(cv2.resize(image, (width, height)).tobytes() for image, _, _ in generate_demo_frames())
    options = f"-f rawvideo -pix_fmt bgr24 -s {width}x{height} -r {FRAME_RATE} -i - -c:v libx264 -preset ultrafast"
    command = make_ffmpeg_command(*options.split(), "-pix_fmt", "yuv420p", "-g", FRAME_RATE, path)
    subprocess.run(command, input=frames, check=True)
    return path


class GroundStation:
    def __init__(self) -> None:
        self.port = find_free_port()
        self._protocol = mavlink.MAVLink(None, 255, 190)
        self._socket: Optional[socket.socket] = None
        self._camera_address: Any = None

    def connect(self) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((LOOPBACK, self.port))
        self._socket.settimeout(0.05)

    def disconnect(self) -> None:
        if self._socket:
            self._socket.close()

    def wait_for_message(self, message_type: str, timeout: float) -> Any:
        """Return the next message of `message_type`, or None after `timeout` seconds."""
        assert self._socket
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            with suppress(socket.timeout):
                data, self._camera_address = self._socket.recvfrom(4096)
                for message in self._protocol.parse_buffer(data) or []:
                    if message.get_type() == message_type:
                        return message
        return None

    def run_command(self, command_id: int, *parameters: float) -> Optional[int]:
        """Send a command once. Returns its result, or None if it is not acknowledged in time."""
        assert self._socket
        padding = [0] * (7 - len(parameters))
        message = self._protocol.command_long_encode(SYSTEM_ID, CAMERA_ID, command_id, 0, *parameters, *padding)
        self._socket.sendto(message.pack(self._protocol), self._camera_address)
        ack = self.wait_for_message("COMMAND_ACK", ACK_TIMEOUT)
        return int(ack.result) if ack and ack.command == command_id else None


class SoakTest:
    def __init__(self, directory: Path, width: int, seed: int) -> None:
        self._directory = directory
        self._recording_directory = directory / "recordings"
        self._random = random.Random(seed)
        sizes = [(width, width * 9 // 32 * 2), (width * 3 // 8 * 2, width * 9 // 32 * 2)]  # 16:9 and 4:3
        self._clips = [write_clip(directory / f"clip-{index}.mp4", *size) for index, size in enumerate(sizes)]
        self._camera_url = f"udp://{LOOPBACK}:{find_free_port()}"
        self._station = GroundStation()
        self._camera: Any = None
        self._service: Any = None
        self._log_writer = subprocess.Popen(["sh", "-c", "cat >> service.log"], stdin=subprocess.PIPE, cwd=directory)
        self._failures: List[str] = []
        self._fault_counts: Dict[str, int] = Counter()
        self._command_count = 0
        self._ack_times: List[float] = []
        self._resource_samples: List[Tuple[float, int, int]] = []  # of the current process: MB, descriptors, threads
        self._start_time = self._service_start_time = time.monotonic()

    def run(self, duration: float) -> Dict[str, Any]:
        self._station.connect()
        self._start_service()
        time.sleep(3)  # the camera is absent at boot
        self._start_camera(self._clips[0])
        self._wait_for_recovery("boot")
        while self._get_elapsed_time() < duration and self._service.poll() is None:
            allows_restart = self._get_elapsed_time() < RESTART_FRACTION * duration
            fault = self._random.choice(FAULTS + (list(RESTART_SIGNALS) if allows_restart else []))
            self._fault_counts[fault] += 1
            print(f"{self._get_elapsed_time():.0f} s: {fault}", file=sys.stderr)
            self._inject_fault(fault, self._random.uniform(2, 12))
            self._wait_for_recovery(fault)
            self._send_commands(self._random.uniform(5, 20))
        figures = {
            "duration_s": round(self._get_elapsed_time()),
            "faults": self._fault_counts,
            "commands_sent": self._command_count,
            "commands_answered": len(self._ack_times),
            "max_ack_time_s": round(max(self._ack_times, default=0), 2),
            **self._check_resources(),
        }
        self._stop_service(signal.SIGTERM)
        return {**figures, **self._check_recordings(), "failures": self._failures}

    def close(self) -> None:
        for process in self._camera, self._service:
            if process:
                process.kill()
                process.wait()
        self._log_writer.communicate()
        self._station.disconnect()

    def _get_elapsed_time(self) -> float:
        return time.monotonic() - self._start_time

    def _record_failure(self, message: str) -> None:
        self._failures.append(f"{self._get_elapsed_time():.0f} s: {message}")
        print(self._failures[-1], file=sys.stderr)

    def _start_camera(self, clip: Path) -> None:
        options = ["-re", "-stream_loop", -1, "-i", clip, "-c", "copy", "-flush_packets", 1, "-f", "mpegts"]
        self._camera = subprocess.Popen(make_ffmpeg_command(*options, self._camera_url + "?pkt_size=1316"))

    def _start_service(self) -> None:
        command = [sys.executable, "-m", "lotrack", self._camera_url, "--reconnect", "inf", "--format", "jsonl"]
        command += ["--mavlink", f"udpout:{LOOPBACK}:{self._station.port}", "--system-id", str(SYSTEM_ID)]
        command += ["--record", str(self._recording_directory), "--fov", "50"]
        # The rows' pipe is never read. The log is a pipe too, so that the disk fault does not apply to it.
        self._service = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log_writer.stdin)
        self._service_start_time, self._resource_samples = time.monotonic(), []

    def _stop_service(self, signal_number: int) -> None:
        self._service.send_signal(signal_number)
        with suppress(subprocess.TimeoutExpired):
            self._service.wait(RECOVERY_TIMEOUT)
        expected_status = -signal_number if signal_number == signal.SIGKILL else 128 + signal_number
        if self._service.returncode != expected_status:
            self._record_failure(f"exit status {self._service.returncode} after signal {signal_number}")
        self._service.kill()
        self._service.stdout.close()

    def _inject_fault(self, fault: str, duration: float) -> None:
        if fault == "camera":
            self._camera.kill()
            self._camera.wait()
            self._send_commands(duration)
            self._start_camera(self._random.choice(self._clips))
        elif fault == "link":
            self._station.disconnect()
            time.sleep(duration)
            self._station.connect()
        elif fault == "disk":  # with a file size limit of 0, every write to a regular file fails
            limits = resource.prlimit(self._service.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(self._service.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
            self._send_commands(duration)
            resource.prlimit(self._service.pid, resource.RLIMIT_FSIZE, limits)
        elif fault == "recording command":
            self._run_command(mavlink.MAV_CMD_VIDEO_STOP_CAPTURE)
            self._send_commands(duration)
            self._run_command(mavlink.MAV_CMD_VIDEO_START_CAPTURE)
        else:
            self._stop_service(RESTART_SIGNALS[fault])
            self._station.disconnect()  # discards the old process's messages
            self._station.connect()
            self._start_service()

    def _run_command(self, command_id: int, *parameters: float) -> Optional[int]:
        start_time = time.monotonic()
        result = self._station.run_command(command_id, *parameters)
        self._command_count += 1
        if result is None:
            self._record_failure(f"command {command_id} was not acknowledged within {ACK_TIMEOUT:g} s")
        else:
            self._ack_times.append(time.monotonic() - start_time)
        self._station.wait_for_message("", COMMAND_INTERVAL)  # keeps the receive buffer empty
        return result

    def _send_commands(self, duration: float) -> None:
        commands = random.Random(self._random.random())  # their number depends on timing; the faults must not
        deadline = time.monotonic() + duration
        while time.monotonic() < deadline:
            self._run_command(*commands.choice(COMMANDS))

    def _wait_for_recovery(self, fault: str) -> None:
        """Require a heartbeat, an accepted selection, and new video and rows on the disk. Then sample the resources."""
        initial_sizes = self._measure_recordings()
        deadline = time.monotonic() + RECOVERY_TIMEOUT
        has_heartbeat = self._station.wait_for_message("HEARTBEAT", RECOVERY_TIMEOUT) is not None
        while has_heartbeat and time.monotonic() < deadline:
            is_accepted = self._run_command(*SELECTION) == mavlink.MAV_RESULT_ACCEPTED
            if is_accepted and all(new > old for new, old in zip(self._measure_recordings(), initial_sizes)):
                self._sample_resources()
                return
        self._record_failure(f"no recovery within {RECOVERY_TIMEOUT:g} s after: {fault}")

    def _measure_recordings(self) -> List[int]:
        directory = self._recording_directory
        return [sum(path.stat().st_size for path in directory.glob(pattern)) for pattern in ("*.ts", "*.jsonl")]

    def _sample_resources(self) -> None:
        process_directory = Path(f"/proc/{self._service.pid}")
        resident_size = int((process_directory / "statm").read_text().split()[1]) * resource.getpagesize() / 1e6
        descriptor_count, thread_count = (len(os.listdir(process_directory / name)) for name in ("fd", "task"))
        self._resource_samples.append((resident_size, descriptor_count, thread_count))

    def _check_resources(self) -> Dict[str, Any]:
        """Return the last process's median usage in each quarter of its samples. The first includes the warm-up."""
        samples = self._resource_samples
        if len(samples) < 4:
            return {}
        quarters = [samples[len(samples) * index // 4 : len(samples) * (index + 1) // 4] for index in range(4)]
        memory, descriptors, threads = (
            [round(statistics.median(sample[column] for sample in quarter), 1) for quarter in quarters]
            for column in range(3)
        )
        if memory[3] - memory[1] > MAX_MEMORY_GROWTH:
            self._record_failure(f"memory grew from {memory[1]} to {memory[3]} MB")
        return {
            "last_process_duration_s": round(time.monotonic() - self._service_start_time),
            "memory_mb_by_quarter": memory,
            "descriptors_by_quarter": descriptors,
            "threads_by_quarter": threads,
        }

    def _check_recordings(self) -> Dict[str, int]:
        totals: Dict[str, int] = Counter()
        for path in sorted(self._recording_directory.glob("*.ts")):
            command = make_ffmpeg_command("-i", path, "-fps_mode", "passthrough", "-f", "framecrc", "-")
            process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            frame_count = len(re.findall(rb"^0,", process.stdout, re.MULTILINE))
            if process.returncode or not frame_count:
                self._record_failure(f"{path.name} is not playable")
            totals["segments"] += 1
            totals["segments_with_decoder_errors"] += bool(process.stderr)
            totals["recorded_frames"] += frame_count
            try:
                totals["recorded_rows"] += len(
                    list(map(json.loads, path.with_suffix(".jsonl").read_text().splitlines()))
                )
            except (OSError, ValueError) as error:
                self._record_failure(f"the rows of {path.name} are not readable: {error}")
        return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the duration (default: 30)")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the faults (default: 0)")
    parser.add_argument("--width", type=int, default=320, help="the frame width in pixels, even (default: 320)")
    args = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="lo-track-soak-"))
    print(f"writing the log and the recordings to {directory}", file=sys.stderr)
    with closing(SoakTest(directory, args.width, args.seed)) as soak_test:
        figures = soak_test.run(60 * args.minutes)
    print(json.dumps(figures, indent=2))
    return 1 if figures["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
