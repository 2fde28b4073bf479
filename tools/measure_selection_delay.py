"""Measures the share of ground station selections that hold, by the true delay of the pilot's video.

A selection is the ground truth of one frame, and reaches lo-track's pipeline that delay later. It holds if, 1.5 s after
that frame, the target is not lost and its IoU is at least 0.3. Sequences with "10fps" in their name run at 10 fps, and
the others at 30 fps.
"""

import argparse
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, Dict, Iterator, List, Sequence

import cv2
import numpy as np

from lotrack import Box, InputError, MultiTracker, State
from lotrack.app.arguments import make_parser
from lotrack.app.pipeline import Pipeline
from lotrack.app.selection import Point, Selection
from lotrack.app.signals import SignalHandler
from lotrack.geometry import compute_iou
from lotrack.media import Frame, SourceInfo
from lotrack.media.groundtruth import read_boxes

TRUE_DELAYS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)  # seconds
LEAD_DURATION, HOLD_DURATION = 0.5, 1.5  # seconds before and after the selected frame
MIN_IOU = 0.3
START_QUANTILES = (0.0, 0.25, 0.5, 0.75, 1.0)
DEFAULT_VIDEO_DELAY = make_parser().get_default("video_delay")


class ReplayReader:
    """Replays frames as a live source, and makes one selection after the frame that arrives at `request_time`."""

    def __init__(self, frames: Sequence[Frame], selection: Selection, request_time: float) -> None:
        self.source = SourceInfo()
        self.source.is_live = True
        self.pipeline: Any = None
        self._frames, self._selection, self._request_time = frames, selection, request_time

    def __iter__(self) -> Iterator[Frame]:
        for frame in self._frames:
            yield frame
            if abs(frame.arrival_time - self._request_time) < 1e-6:
                with suppress(InputError):  # a point on no distinct object counts as a failure
                    self.pipeline.select_delayed_target(self._selection, self._request_time)


def run_trial(tracker: MultiTracker, reader: Any, video_delay: float, final_box: Box) -> bool:
    pipeline = reader.pipeline = Pipeline(tracker, reader, [])
    pipeline.video_delay = video_delay
    pipeline.run([], SignalHandler())
    for target_id, result in pipeline.results.items():
        tracker.remove(target_id)
        return result.state != State.LOST and bool(compute_iou(result.box, final_box) >= MIN_IOU)
    return False


def make_selections(box: Box, rng: np.random.Generator) -> Dict[str, Selection]:
    """An imprecise box has each edge moved outward by -10% to 25% of its size."""
    left, top, right, bottom = rng.uniform(-0.1, 0.25, 4) * (box.w, box.h, box.w, box.h)
    return {
        "box": box,
        "imprecise box": Box(box.x - left, box.y - top, box.w + left + right, box.h + top + bottom),
        "point": Point(box.x + box.w / 2, box.y + box.h / 2),
    }


def measure_sequence(
    tracker: MultiTracker, directory: Path, video_delay: float, outcomes: Dict[str, List[List[bool]]]
) -> None:
    """Append, for each kind of selection and each start, one outcome per true delay."""
    frame_rate = 10 if "10fps" in directory.name else 30
    lead_count, hold_count = round(LEAD_DURATION * frame_rate), round(HOLD_DURATION * frame_rate)
    image_paths = sorted(directory.glob("img/*.jpg"))
    boxes = np.array(read_boxes(directory / "groundtruth.txt"), float)
    is_visible = np.nan_to_num(boxes[:, 2]) > 0
    starts = [i for i in range(lead_count, len(boxes) - hold_count) if is_visible[i] and is_visible[i + hold_count]]
    rng = np.random.default_rng(0)
    for start in (starts[round(quantile * (len(starts) - 1))] for quantile in START_QUANTILES):
        frames = []
        for index in range(start - lead_count, start + hold_count + 1):
            image: Any = cv2.imread(str(image_paths[index]))
            frames.append(Frame(index, index / frame_rate, image, index / frame_rate))
        final_box = Box(*boxes[start + hold_count])
        for kind, selection in make_selections(Box(*boxes[start]), rng).items():
            readers = [ReplayReader(frames, selection, start / frame_rate + delay) for delay in TRUE_DELAYS]
            outcomes[kind].append([run_trial(tracker, reader, video_delay, final_box) for reader in readers])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds SEQUENCE/img/*.jpg and SEQUENCE/groundtruth.txt")
    parser.add_argument("--video-delay", type=float, default=DEFAULT_VIDEO_DELAY, help="as for lo-track")
    args = parser.parse_args()
    cv2.setNumThreads(0)
    outcomes: Dict[str, List[List[bool]]] = defaultdict(list)
    with MultiTracker() as tracker:
        for path in sorted(args.directory.glob("*/groundtruth.txt")):
            measure_sequence(tracker, path.parent, args.video_delay, outcomes)
    print("true delay (s):", *TRUE_DELAYS)
    for kind, rows in outcomes.items():
        print(f"{kind}, {len(rows)} starts:", *(f"{share:.1%}" for share in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
