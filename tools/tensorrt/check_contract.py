"""Compare the tensorrt backend with the CPU backend on a synthetic clip, through the public API only."""

import argparse
import math
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import List, Sequence, Tuple

import cv2
import numpy as np

from lotrack import MultiTracker, Result, Tracker

# FP16 rounding can shift the frame on which a state changes, so results need not be identical.
MIN_TRACKED_RATIO = 0.95
MAX_BOX_ERROR = 1.5  # pixels, at the 95th percentile
MIN_REFERENCE_TRACKED_RATIO = 0.8  # below this the comparison would cover too few frames
# Each box determines the next crop, so rounding errors accumulate: with emulated FP16, boxes differ by 1.9 px over the
# long clip. Boxes are therefore compared on short segments, and the long clip is scored against the ground truth.
MAX_ERROR_INCREASE = 0.75  # pixels, of the mean error against the ground truth
LONG_FRAME_COUNT, SHORT_FRAME_COUNT = 120, 12
TARGET_WIDTH, TARGET_HEIGHT = 52, 28

BoxTuple = Tuple[int, int, int, int]


def get_target_box(frame_index: int) -> BoxTuple:
    x, y = 290 + 150 * math.sin(frame_index / 35), 160 + 70 * math.sin(frame_index / 25)
    return round(x), round(y), TARGET_WIDTH, TARGET_HEIGHT


@lru_cache(None)
def render_clip() -> List[np.ndarray]:
    """Return 640x360 BGR frames of a red car that moves over a textured background."""
    noise = np.random.RandomState(0).normal(0, 12, (45, 80, 1)) + np.array([80, 120, 100])
    background = cv2.resize(noise.clip(0, 255).astype(np.uint8), (640, 360), interpolation=cv2.INTER_CUBIC)
    car = np.full((TARGET_HEIGHT, TARGET_WIDTH, 3), (40, 40, 200), np.uint8)
    car[3:-3, 10:40] = (50, 40, 35)
    car[4:-4, 15:32] = (70, 70, 230)
    car[2:7, -3:] = car[-7:-2, -3:] = (220, 240, 240)
    frames = [background.copy() for _ in range(LONG_FRAME_COUNT)]
    for frame_index, frame in enumerate(frames):
        x, y, width, height = get_target_box(frame_index)
        frame[y : y + height, x : x + width] = car
    return frames


def track_clip(tracker: Tracker, frame_count: int, box: BoxTuple) -> List[Result]:
    first_frame, *frames = render_clip()[:frame_count]
    tracker.init(first_frame, box)
    return [tracker.update(frame) for frame in frames]


def track_segments(tracker: Tracker) -> List[Result]:
    """Track the long clip, initializing from the ground truth every `SHORT_FRAME_COUNT` frames."""
    results = []
    for frame_index, frame in enumerate(render_clip()):
        if frame_index % SHORT_FRAME_COUNT == 0:
            tracker.init(frame, get_target_box(frame_index))
        else:
            results.append(tracker.update(frame))
    return results


def create_reference_tracker(model: str) -> Tracker:
    # The CPU backend selects the INT8 graphs if OpenCV reports AVX2. The reference must use the FP32 graphs.
    cv2.setUseOptimized(False)
    try:
        return Tracker(model, "cpu")
    finally:
        cv2.setUseOptimized(True)


def assert_tracked_frames_match(actual: Sequence[Result], expected: Sequence[Result]) -> List[int]:
    """Return the indices of the results that are in the tracking state on both backends."""
    expected_count = sum(result.state == "tracking" for result in expected)
    indices = [index for index, result in enumerate(actual) if result.state == expected[index].state == "tracking"]
    print(f"  tracked on {len(indices)} of the CPU backend's {expected_count} frames, in a clip of {len(expected)}")
    assert expected_count >= MIN_REFERENCE_TRACKED_RATIO * len(expected), "the CPU backend tracks too few frames"
    assert len(indices) >= MIN_TRACKED_RATIO * expected_count, f"the tracked ratio is below {MIN_TRACKED_RATIO}"
    return indices


def assert_matches_cpu(model: str, actual: Sequence[Result]) -> None:
    """`actual` is the return value of `track_segments`."""
    with create_reference_tracker(model) as reference:
        expected = track_segments(reference)
    indices = assert_tracked_frames_match(actual, expected)
    errors = np.abs([np.subtract(actual[index].box, expected[index].box) for index in indices])
    error = np.percentile(errors, 95)
    print(f"  box error: {error:.3f} px at the 95th percentile, {errors.max():.3f} px at most")
    assert error < MAX_BOX_ERROR, f"the box error is {error:.3f} px, expected less than {MAX_BOX_ERROR}"


def check_long_clip(model: str) -> None:
    render_clip()
    with Tracker(model, "tensorrt") as tracker:
        assert tracker.backend == "tensorrt", f"backend is {tracker.backend!r}, expected 'tensorrt'"
        start_time = time.perf_counter()
        results = track_clip(tracker, LONG_FRAME_COUNT, get_target_box(0))
        print(f"  mean time per frame: {1000 * (time.perf_counter() - start_time) / LONG_FRAME_COUNT:.2f} ms")
    with create_reference_tracker(model) as reference:
        expected = track_clip(reference, LONG_FRAME_COUNT, get_target_box(0))
    assert_tracked_frames_match(results, expected)
    true_boxes = [get_target_box(frame_index) for frame_index in range(1, LONG_FRAME_COUNT)]
    error, cpu_error = (
        np.abs(np.subtract([row.box for row in rows], true_boxes)).mean() for rows in (results, expected)
    )
    print(f"  mean error against the ground truth: {error:.3f} px, CPU backend: {cpu_error:.3f} px")
    assert error < cpu_error + MAX_ERROR_INCREASE, f"the error increased by more than {MAX_ERROR_INCREASE} px"


def check_target_isolation(model: str) -> None:
    """Each target of a `MultiTracker` gives exactly the results of its own `Tracker`."""
    first_frame, *frames = render_clip()[:SHORT_FRAME_COUNT]
    boxes = [get_target_box(0), (400, 60, 50, 40)]
    with MultiTracker(model, "tensorrt") as multi_tracker:
        removed_id = multi_tracker.add(first_frame, (100, 100, 30, 30))
        target_ids = [multi_tracker.add(first_frame, box) for box in boxes]
        multi_tracker.remove(removed_id)
        results_by_frame = [multi_tracker.update(frame) for frame in frames]
    for target_id, box in zip(target_ids, boxes):
        actual = [results[target_id] for results in results_by_frame]
        with Tracker(model, "tensorrt") as tracker:
            expected = track_clip(tracker, SHORT_FRAME_COUNT, box)
        assert actual == expected, f"target {target_id}: MultiTracker gave {actual}, Tracker gave {expected}"


def check_thread_migration(model: str) -> None:
    """A tracker is created in one thread, used in a second and closed twice in a third."""
    with ThreadPoolExecutor(1) as first_executor, ThreadPoolExecutor(1) as second_executor:
        tracker = first_executor.submit(Tracker, model, "tensorrt").result()
        results = second_executor.submit(track_segments, tracker).result()
    tracker.close()
    tracker.close()
    assert_matches_cpu(model, results)


def check_concurrent_trackers(model: str) -> None:
    with Tracker(model, "tensorrt") as first, Tracker(model, "tensorrt") as second, ThreadPoolExecutor(2) as executor:
        results_by_tracker = list(executor.map(track_segments, (first, second)))
    for results in results_by_tracker:
        assert_matches_cpu(model, results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a shipped model's name, or a model directory")
    model = parser.parse_args().model
    cv2.setNumThreads(0)
    failure_count = 0
    for check in (check_long_clip, check_target_isolation, check_thread_migration, check_concurrent_trackers):
        print(check.__name__)
        try:
            check(model)
        except Exception:
            traceback.print_exc()
            failure_count += 1
            print("  FAILED")
        else:
            print("  passed")
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
