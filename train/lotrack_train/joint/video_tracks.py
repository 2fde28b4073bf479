"""The annotated tracks of the training clips, as tables on the device."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from lotrack.errors import InputError
from lotrack.image.crop import CONTEXT_MARGIN

from ..packed.clips import PackedClip
from ..packed.groups import apply_shares, find_prefix
from .frame_store import FrameStore

STORED_RADIUS = 3.6  # target sizes around each box; the rest of a frame is not stored
NEIGHBOR_COUNT = 4
MIN_TRACK_LENGTH = 4


class VideoTracks:
    """The annotations of a track are consecutive rows, in frame order. `shares` is by prefix of the clips' names.

    Attributes:
        pixels: See `FrameStore`.
        layouts: (rows, 3): the `FrameStore` layout of each annotation's frame.
        boxes: (rows, 4): center and size, in the stored region's pixels.
        context_margins: (rows,): the tracker's `CONTEXT_MARGIN`, in those pixels.
        neighbor_rows: (rows, NEIGHBOR_COUNT), from `find_neighbors`.
        tracks: (tracks, 3): first row, row count and clip index.
        cumulative_weights: (tracks,), rising to 1.
    """

    def __init__(self, clips: Sequence[PackedClip], shares: Mapping[str, float], device: torch.device) -> None:
        clips = [clip for clip in clips if find_prefix(clip.name, shares) is not None]
        if not clips:
            raise InputError(f"no training clip has a name that starts with one of {list(shares)}")
        regions = [_compute_stored_regions(clip) for clip in clips]
        store = FrameStore(clips, regions, device)
        boxes, frame_indices, margins, neighbor_rows, tracks, weights = [], [], [], [], [], []
        row_count = 0
        for clip_index, clip in enumerate(clips):
            table = clip.annotations[np.lexsort((clip.annotations[:, 0], clip.annotations[:, 1]))]
            frames = table[:, 0].astype(int)
            table[:, 2:4] -= regions[clip_index][frames, :2]
            boxes.append(table[:, 2:])
            frame_indices.append(store.first_frame_indices[clip_index] + frames)
            margins.append(CONTEXT_MARGIN * clip.windows[frames, 2])
            neighbor_rows.append(row_count + find_neighbors(frames, table[:, 2:]))
            _, starts, lengths = np.unique(table[:, 1], return_index=True, return_counts=True)
            for start, length in zip(starts, lengths, strict=True):
                tracks.append((row_count + start, length, clip_index))
                weights.append(_compute_track_weight(table[start : start + length, 4:], len(starts)))
            row_count += len(table)
        scaled_weights = apply_shares(np.array(weights), [clips[track[2]].name for track in tracks], shares)

        self.pixels, self.layouts = store.pixels, store.layouts[torch.from_numpy(np.concatenate(frame_indices))]
        self.boxes, self.context_margins, self.cumulative_weights = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (np.vstack(boxes), np.hstack(margins), scaled_weights.cumsum() / scaled_weights.sum())
        )
        self.neighbor_rows = torch.tensor(np.concatenate(neighbor_rows), device=device)
        self.tracks = torch.tensor(np.array(tracks), device=device)


def find_neighbors(frame_indices: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return, for each box, the rows of the nearest boxes of a similar size in its frame, or else its own row."""
    neighbor_rows = np.repeat(np.arange(len(boxes))[:, None], NEIGHBOR_COUNT, 1)
    order = frame_indices.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(frame_indices[order])) + 1):
        if len(rows) > 1:
            centers, sizes = boxes[rows, :2], boxes[rows, 2:]
            costs = np.linalg.norm(centers[:, None] - centers, axis=2) / np.sqrt(sizes.prod(1))[:, None]
            costs += 6 * np.abs(np.log(sizes[:, None] / sizes)).sum(2)
            np.fill_diagonal(costs, np.inf)
            neighbor_rows[rows] = rows[costs.argsort(1)[:, np.arange(NEIGHBOR_COUNT) % (len(rows) - 1)]]
    return neighbor_rows


def _compute_stored_regions(clip: PackedClip) -> np.ndarray:
    """Return the (frames, 4) left, top, right and bottom of what crops can show, at least 2 by 2 pixels."""
    frames, centers, sizes = clip.annotations[:, 0].astype(int), clip.annotations[:, 2:4], clip.annotations[:, 4:]
    radii = STORED_RADIUS * (np.sqrt(sizes.prod(1, keepdims=True)) + CONTEXT_MARGIN) + sizes / 4
    lower, upper = (np.full((len(clip.windows), 2), value) for value in (np.inf, -np.inf))
    np.minimum.at(lower, frames, centers - radii)
    np.maximum.at(upper, frames, centers + radii)
    top_lefts = lower.clip(0, np.subtract(clip.size, 2)).astype(int)
    return np.hstack((top_lefts, np.maximum(upper.clip(0, clip.size).astype(int), top_lefts + 2)))


def _compute_track_weight(box_sizes: np.ndarray, clip_track_count: int) -> float:
    """Prefer long tracks, objects that are large enough to show detail, and clips with few tracks."""
    if len(box_sizes) < MIN_TRACK_LENGTH:
        return 0.0
    side = np.sqrt(np.median(box_sizes.prod(1)))
    return float(min(len(box_sizes), 400) ** 0.5 * min(side / 28, 1) ** 1.5 / clip_track_count**0.3)
