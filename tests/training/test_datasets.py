"""The reader of each data set layout, on a small generated data set."""

import json

import cv2
import numpy as np
import pytest

from lotrack import InputError
from lotrack_train.data.annotations import WeightedDataset
from lotrack_train.data.layouts import read_dataset
from lotrack_train.models import LightOceanEdge
from lotrack_train.training.dataset import BatchDataset


def write_boxes(path, boxes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, box)) + "\n" for box in boxes))


def read_checked_annotations(directory):
    """Return all annotations, after checking that each box is on the red car and that a batch can be synthesized."""
    scenes = read_dataset(directory)
    tracks = [track for scene in scenes for track in scene]
    annotations = [track.annotations[index] for track in tracks for index in range(len(track.annotations))]
    for annotation in annotations:
        x, y, w, h = map(int, annotation.box)
        blue, _, red = cv2.imread(str(annotation.image_path))[y + h // 2, x + w // 2]
        assert red > 150 > blue
    batch = BatchDataset([WeightedDataset(scenes, 1)], LightOceanEdge.CROP_SPEC, 8, "0")[0]
    assert batch.searches.shape == (8, 144, 144, 3)
    return annotations


def read_image_paths(directory):
    return [annotation.image_path for annotation in read_checked_annotations(directory)]


def read_image_names(directory):
    return [path.name for path in read_image_paths(directory)]


def test_coco_skips_crowds_and_other_splits(tmp_path, write_frames):
    ((x, y, w, h),) = write_frames([tmp_path / "train2017" / "7.jpg"])
    item = {"image_id": 7, "category_id": 3, "bbox": [x, y, w, h], "iscrowd": 0}
    polygon = [x, y, x + w, y, x + w, y + h, x, y + h]
    coco = {
        "images": [{"id": 7, "file_name": "7.jpg"}],
        "categories": [{"id": 3, "name": "car"}],
        "annotations": [{**item, "segmentation": [polygon]}, {**item, "iscrowd": 1, "segmentation": {"counts": []}}],
    }
    (tmp_path / "annotations").mkdir()
    for split in ("train2017", "val2017"):
        (tmp_path / "annotations" / f"instances_{split}.json").write_text(json.dumps(coco))
    assert [annotation.polygon for annotation in read_checked_annotations(tmp_path)] == [polygon]


def test_got10k_skips_absent_frames_and_other_splits(tmp_path, write_frames):
    for split in ("train", "val"):
        sequence = tmp_path / split / f"GOT-10k_{split.title()}_000001"
        write_boxes(sequence / "groundtruth.txt", write_frames([sequence / f"{index:08}.jpg" for index in (1, 2, 3)]))
        (sequence / "absence.label").write_text("0\n1\n0\n")
        (tmp_path / split / "list.txt").write_text(sequence.name)
    assert read_image_names(tmp_path) == ["00000001.jpg", "00000003.jpg"]


def test_lasot_skips_invisible_frames_and_test_sequences(tmp_path, write_frames):
    for name in ("car-1", "car-2"):
        sequence = tmp_path / "car" / name
        paths = [sequence / "img" / f"{index:08}.jpg" for index in (1, 2, 3, 4)]
        write_boxes(sequence / "groundtruth.txt", write_frames(paths))
        (sequence / "full_occlusion.txt").write_text("0,1,0,0")
        (sequence / "out_of_view.txt").write_text("0,0,0,1")
    (tmp_path / "testing_set.txt").write_text("car-2\n")
    assert read_image_names(tmp_path) == ["00000001.jpg", "00000003.jpg"]


def test_visdrone_sot_pairs_annotations_with_sequences(tmp_path, write_frames):
    paths = [tmp_path / "sequences" / "uav0000003_00000_s" / f"img{index:07}.jpg" for index in (1, 2, 3)]
    write_boxes(tmp_path / "annotations" / "uav0000003_00000_s.txt", write_frames(paths))
    assert read_image_paths(tmp_path) == paths


def test_mot_groups_rows_by_id_in_frame_order(tmp_path, write_frames):
    boxes = write_frames([tmp_path / "a" / "img" / f"{index}.jpg" for index in (1, 2, 3)])
    write_boxes(tmp_path / "a" / "gt.txt", [(3, 1, *boxes[2]), (1, 1, *boxes[0]), (2, 5, *boxes[1])])
    assert read_image_names(tmp_path) == ["1.jpg", "3.jpg", "2.jpg"]


def test_user_images_are_read_in_natural_order(tmp_path, write_frames):
    paths = [tmp_path / "flight" / f"frame{index}.PNG" for index in range(12)]
    write_boxes(tmp_path / "flight" / "groundtruth.txt", write_frames(paths))
    assert read_image_paths(tmp_path) == paths


def test_user_video_is_extracted_and_nan_boxes_are_skipped(tmp_path, write_frames):
    paths = [tmp_path / f"{index}.png" for index in range(6)]
    boxes = write_frames(paths)
    write_boxes(tmp_path / "flight" / "groundtruth.txt", [*boxes[:5], [np.nan] * 4])
    video = cv2.VideoWriter(str(tmp_path / "flight" / "DJI_1.MP4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (240, 180))
    for path in paths:
        video.write(cv2.imread(str(path)))
    video.release()
    assert [annotation.box for annotation in read_checked_annotations(tmp_path / "flight")] == boxes[:5]


@pytest.mark.parametrize("box_count", [2, 4])
def test_sequence_with_wrong_box_count_is_skipped_with_a_warning(tmp_path, write_frames, capsys, box_count):
    for name, count in (("invalid", box_count), ("valid", 3)):
        paths = [tmp_path / name / f"{index}.jpg" for index in range(3)]
        write_boxes(tmp_path / name / "groundtruth.txt", (write_frames(paths) * 2)[:count])
    assert read_image_paths(tmp_path) == paths
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{tmp_path / 'invalid' / 'groundtruth.txt'}: it has {box_count} boxes, but its sequence has 3" in line


@pytest.mark.parametrize("first_frame", [0, 2])
def test_mot_sequence_with_frames_out_of_range_is_skipped_with_a_warning(tmp_path, write_frames, capsys, first_frame):
    for name, start in (("invalid", first_frame), ("valid", 1)):
        paths = [tmp_path / name / "img" / f"{index}.jpg" for index in range(3)]
        rows = [(frame, 1, *box) for frame, box in enumerate(write_frames(paths), start)]
        write_boxes(tmp_path / name / "gt.txt", rows)
    assert read_image_paths(tmp_path) == paths
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{tmp_path / 'invalid' / 'gt.txt'}: it has boxes for frames {first_frame} to {first_frame + 2}" in line


def test_invalid_directories_raise_input_error(tmp_path, write_frames, capsys):
    with pytest.raises(InputError, match="no such directory"):
        read_dataset(tmp_path / "missing")
    with pytest.raises(InputError, match="no annotated objects"):
        read_dataset(tmp_path)
    write_boxes(tmp_path / "groundtruth.txt", write_frames([tmp_path / "1.jpg", tmp_path / "2.jpg"])[:1])
    with pytest.raises(InputError, match="no annotated objects"):
        read_dataset(tmp_path)
    assert "1 boxes, but its sequence has 2 frames" in capsys.readouterr().err
    (tmp_path / "labels.jsonl").write_text("{")
    with pytest.raises(InputError, match="cannot read the annotations"):
        read_dataset(tmp_path)
