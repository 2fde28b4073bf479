import cv2
import numpy as np
import pytest
from bench_helpers import render_frames, write_boxes, write_images, write_sequence, write_uav123_dataset, write_video

from lotrack import InputError
from lotrack_bench.datasets import load_dataset

SUBSETS = {"UAV20L": {"car1": (1, 24)}, "UAV123": {"car1_1": (1, 12), "car1_2": (15, 24)}}


def locate_car(sequence):
    """Return the x coordinate of the red car's centroid in each decoded frame."""
    return [np.nonzero((frame[..., 2] > 170) & (frame[..., 1] < 70))[1].mean() for frame in sequence.read_frames()]


def assert_frames_match_ground_truth(sequence):
    np.testing.assert_allclose(
        locate_car(sequence), sequence.ground_truth[:, 0] + sequence.ground_truth[:, 2] / 2, atol=2.4
    )


def test_uav123_has_sub_sequences_absent_frames_and_attributes(tmp_path):
    write_uav123_dataset(tmp_path / "UAV123", SUBSETS)
    dataset = load_dataset(tmp_path)
    first, second = dataset.sequences
    assert (dataset.name, first.name, second.name) == ("UAV123", "car1_1", "car1_2")
    assert np.isnan(first.ground_truth[:, 0]).nonzero()[0].tolist() == [8, 9]
    assert first.attributes == ("Scale variation", "Out of view")
    assert second.attributes == ("Scale variation", "Similar object")
    assert_frames_match_ground_truth(second)


def test_uav20l_shares_the_images_of_uav123(tmp_path):
    write_uav123_dataset(tmp_path, SUBSETS)
    dataset = load_dataset(tmp_path, "uav20l")
    assert (dataset.name, len(list(dataset.sequences[0].read_frames()))) == ("UAV20L", 24)
    with pytest.raises(InputError, match="it has: UAV123, UAV20L"):
        load_dataset(tmp_path, "UAV123@10fps")


def test_uav123_at_10fps(tmp_path):
    write_uav123_dataset(tmp_path, {"UAV123_10fps": {"car1_2": (12, 20)}}, "UAV123_10fps")
    assert_frames_match_ground_truth(load_dataset(tmp_path, "UAV123@10fps").sequences[0])


def test_sub_sequence_requires_its_frame_range(tmp_path):
    write_uav123_dataset(tmp_path, SUBSETS)
    (tmp_path / "configSeqs.m").unlink()
    assert len(load_dataset(tmp_path, "UAV20L").sequences[0].image_paths) == 24
    with pytest.raises(InputError, match=r"configSeqs\.m.*car1_1"):
        load_dataset(tmp_path)


def test_error_names_the_missing_image(tmp_path):
    write_uav123_dataset(tmp_path, SUBSETS)
    (tmp_path / "data_seq/UAV123/car1/000017.jpg").unlink()
    with pytest.raises(InputError, match=r"000017\.jpg is missing"):
        load_dataset(tmp_path)


def test_dtb70_with_an_attribute_directory(tmp_path):
    write_sequence(tmp_path / "DTB70/Gull1", 3, ground_truth_filename="groundtruth_rect.txt")
    (tmp_path / "Gull1.txt").write_text("0,0,1,0,0,0,0,0,0,0,1\n")
    (sequence,) = load_dataset(tmp_path / "DTB70", attribute_directory=tmp_path).sequences
    assert (sequence.name, sequence.attributes) == ("Gull1", ("Occlusion", "Motion blur"))


def test_images_are_in_natural_order(tmp_path):
    images, ground_truth = render_frames(12)
    write_images(tmp_path, images, "frame {}.PNG")
    (tmp_path / "._frame 1.PNG").write_bytes(b"resource fork")
    write_boxes(tmp_path / "groundtruth.txt", ground_truth)
    assert_frames_match_ground_truth(load_dataset(tmp_path).sequences[0])


@pytest.mark.parametrize("box_count, message", [(6, None), (5, "more frames than its 5"), (7, "6 frames, but 7")])
def test_video_length_must_match_the_ground_truth(tmp_path, box_count, message):
    images, ground_truth = render_frames(7)
    write_video(tmp_path / "flight.avi", images[:6])
    cv2.imwrite(str(tmp_path / "thumbnail.jpg"), images[0])
    write_boxes(tmp_path / "groundtruth.txt", ground_truth[:box_count])
    (sequence,) = load_dataset(tmp_path).sequences
    if message:
        with pytest.raises(InputError, match=message):
            locate_car(sequence)
    else:
        assert_frames_match_ground_truth(sequence)


def test_video_frames_can_be_selected_in_any_order(tmp_path):
    images, ground_truth = render_frames(7)
    write_video(tmp_path / "flight.avi", images[:6])
    write_boxes(tmp_path / "groundtruth.txt", ground_truth)
    (sequence,) = load_dataset(tmp_path).sequences
    assert_frames_match_ground_truth(sequence.select_frames([5, 2, 3, 2, 0]))
    assert_frames_match_ground_truth(sequence.select_frames([5, 4, 3]).select_frames([2, 0]))
    with pytest.raises(InputError, match="has no frame 6"):
        locate_car(sequence.select_frames([6, 5]))


def test_name_patterns_select_sequences_and_must_match(tmp_path):
    for name in ("car1", "car2", "boat[1]"):
        write_sequence(tmp_path / name, 2)
    assert [sequence.name for sequence in load_dataset(tmp_path, name_patterns=["*2", "boat[1]"]).sequences] == [
        "boat[1]",
        "car2",
    ]
    with pytest.raises(InputError, match="no sequence is named 'cra1'"):
        load_dataset(tmp_path, name_patterns=["car2", "cra1"])


def test_invalid_sequences_are_rejected_on_load(tmp_path):
    with pytest.raises(InputError, match="contains no sequences"):
        load_dataset(tmp_path)
    ground_truth = write_sequence(tmp_path / "a", 4, absent_indices=(0,))
    with pytest.raises(InputError, match="first frame has no box"):
        load_dataset(tmp_path)
    write_boxes(tmp_path / "a/groundtruth.txt", ground_truth[1:])
    with pytest.raises(InputError, match=r"4 images, but groundtruth\.txt has 3"):
        load_dataset(tmp_path)
