"""Video files and image directories, as cameras, phones and editors write them."""

import re
import struct
import subprocess
from contextlib import closing

import cv2
import numpy as np
import pytest
from PIL import Image
from video_helpers import (
    BOX,
    FRAME_SIZE,
    H264_OPTIONS,
    LO_TRACK,
    make_small_sequence,
    parse_csv_rows,
    read_video,
    run_ffmpeg,
    write_video,
)

from lotrack import InputError
from lotrack.media.sources import TimeRange, open_source

IMAGES = [image for image, _ in make_small_sequence(12)]


def assert_same_images(images, expected=IMAGES):
    """Assert that each image is close to its original, and closer to it than to any other."""
    assert [image.shape for image in images] == [image.shape for image in expected]
    for index, image in enumerate(images):
        distances = [cv2.absdiff(image, other).mean() for other in expected]
        assert np.argmin(distances) == index and distances[index] < 6


@pytest.mark.parametrize(
    "name, options",
    [
        ("b-frames.mp4", "-c:v libx264 -pix_fmt yuv420p -bf 3"),
        ("DJI 0001 100% a:b.MOV", H264_OPTIONS + " -f mov"),
        ("ten-bit.mp4", "-c:v libx265 -preset ultrafast -pix_fmt yuv420p10le -x265-params log-level=none"),
        ("bt709.mp4", H264_OPTIONS + " -vf scale=out_color_matrix=bt709 -colorspace bt709"),
        ("screen.webm", "-c:v libvpx-vp9 -deadline realtime -pix_fmt yuv420p"),
        ("goggles.avi", "-c:v mjpeg -q:v 2"),
        ("xvid.avi", "-c:v mpeg4 -q:v 2 -bf 2"),
        ("timestamp-offset.mkv", H264_OPTIONS + " -output_ts_offset 50"),
        ("downlink.ts", H264_OPTIONS + " -output_ts_offset 5000"),
        ("bare.h264", H264_OPTIONS),
        ("no-extension", H264_OPTIONS + " -f matroska"),
        ("error-in-metadata.mkv", H264_OPTIONS + " -metadata title=[error]corrupt"),
    ],
)
def test_containers_and_codecs_are_decoded(tmp_path, name, options):
    images, times = read_video(write_video(tmp_path / name, IMAGES, options))
    assert_same_images(images)
    assert times == pytest.approx(np.arange(12) / 25, abs=0.002)


@pytest.mark.parametrize("matrix, quarter_turns", [((0, 1, -1, 0), -1), ((-1, 0, 0, -1), 2), ((0, -1, 1, 0), 1)])
def test_rotation_metadata_is_applied(tmp_path, matrix, quarter_turns):
    path = write_video(tmp_path / "phone.mp4", IMAGES)
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    assert_same_images(read_video(path)[0], [np.rot90(image, quarter_turns).copy() for image in IMAGES])


@pytest.mark.parametrize("scale_filter", ["scale=160:180", "scale=320:90"])
def test_non_square_pixels_are_resampled(tmp_path, scale_filter):
    assert_same_images(
        read_video(write_video(tmp_path / "wide.mp4", IMAGES, f"{H264_OPTIONS} -vf setsar=1,{scale_filter}"))[0]
    )


def test_interlaced_video_is_deinterlaced(tmp_path):
    interlaced = np.zeros((3, 180, 320, 3), np.uint8)
    for index, image in enumerate(interlaced):
        image[::2, 100 * index :][:, :40] = image[1::2, 100 * index + 50 :][:, :40] = 255
    images, _ = read_video(
        write_video(tmp_path / "fields.ts", list(interlaced), "-c:v mpeg2video -q:v 2 -flags +ildct -vf setfield=tff")
    )
    assert len(images) == 3 and cv2.absdiff(images[1][::2], images[1][1::2]).mean() < 5


def test_variable_frame_rate_timestamps_are_preserved(tmp_path):
    options = H264_OPTIONS + " -vf settb=1/1000,setpts=N*N*10+N -enc_time_base 1/1000"
    images, times = read_video(write_video(tmp_path / "screen.mkv", IMAGES, options))
    assert_same_images(images)
    assert times == pytest.approx([(10 * n * n + n) / 1000 for n in range(12)], abs=0.001)


def test_frames_before_an_edit_list_start_are_skipped(tmp_path):
    run_ffmpeg("-ss", 0.2, "-i", write_video(tmp_path / "original.mp4", IMAGES), "-c", "copy", tmp_path / "trimmed.mp4")
    assert_same_images(read_video(tmp_path / "trimmed.mp4")[0], IMAGES[5:])


def test_capture_that_starts_between_keyframes_is_not_an_error(tmp_path):
    path = write_video(tmp_path / "downlink.ts", IMAGES, H264_OPTIONS + " -g 4")
    path.write_bytes(path.read_bytes()[188 * 10 :])
    assert_same_images(read_video(path)[0], IMAGES[4:])


@pytest.mark.parametrize("name, options", [("a.avi", "-c:v mjpeg"), ("a.webm", "-c:v libvpx"), ("a.flv", H264_OPTIONS)])
def test_zero_filled_end_is_reported_as_damage(tmp_path, name, options):
    data = write_video(tmp_path / name, IMAGES * 3, options, frame_rate=6).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 3 // 4].ljust(len(data), b"\0"))
    with pytest.raises(InputError, match="damaged or truncated"):
        read_video(tmp_path / name)


def test_longer_audio_and_cover_art_are_ignored(tmp_path):
    cv2.imwrite(str(tmp_path / "cover.png"), np.zeros((400, 400, 3), np.uint8))
    inputs = [
        "-f",
        "lavfi",
        "-i",
        "sine=d=2",
        "-i",
        tmp_path / "cover.png",
        "-i",
        write_video(tmp_path / "v.mp4", IMAGES),
    ]
    options = "-map 0 -map 1 -map 2 -c:v copy -disposition:v:0 attached_pic"
    run_ffmpeg(*inputs, *options.split(), tmp_path / "all.mp4")
    assert_same_images(read_video(tmp_path / "all.mp4")[0])


def test_resolution_change_keeps_the_first_frame_size(tmp_path):
    first = write_video(tmp_path / "a.ts", IMAGES[:6])
    second = write_video(tmp_path / "b.ts", IMAGES[6:], H264_OPTIONS + " -vf scale=640:360")
    run_ffmpeg("-i", first, "-c", "copy", tmp_path / "a.h264")
    run_ffmpeg("-i", second, "-c", "copy", tmp_path / "b.h264")
    (tmp_path / "both.h264").write_bytes((tmp_path / "a.h264").read_bytes() + (tmp_path / "b.h264").read_bytes())
    images, times = read_video(tmp_path / "both.h264")
    assert_same_images(images)
    assert (np.diff(times) > 0).all()


def test_thermal_video_keeps_16_bits(tmp_path):
    thermal = [image[..., 2].astype(np.uint16) + 7000 for image in IMAGES]
    assert np.array_equal(read_video(write_video(tmp_path / "ir.mkv", thermal, "-c:v ffv1", "gray16le"))[0], thermal)


@pytest.mark.parametrize("name", ["range.mp4", "range.mkv", "range.ts"])
def test_time_range_selects_exact_frames_with_file_timestamps(tmp_path, name):
    images, times = read_video(write_video(tmp_path / name, IMAGES, frame_rate=3), 2.3333, 3.3333)
    assert_same_images(images, IMAGES[7:10])
    assert times == pytest.approx([7 / 3, 8 / 3, 3], abs=0.001)


@pytest.mark.parametrize("size", ["8200x16", "9000x9000"])
def test_oversized_video_is_rejected(tmp_path, size):
    run_ffmpeg("-f", "lavfi", "-i", f"color=s={size}", "-frames:v", 1, "-c:v", "mjpeg", tmp_path / "huge.avi")
    with pytest.raises(InputError, match=r"too large.*8192"):
        read_video(tmp_path / "huge.avi")


def test_image_directory_is_read_in_natural_sort_order(tmp_path):
    for index, image in enumerate(IMAGES):
        cv2.imwrite(str(tmp_path / ("Shot ({}).JPG" if index % 2 else "shot ({}).png").format(index + 1)), image)
    for ignored_name in (".DS_Store", "._shot (1).png", "Thumbs.db", "desktop.ini", "groundtruth.txt"):
        (tmp_path / ignored_name).write_bytes(b"not an image")
    (tmp_path / "more.png").mkdir()
    images, times = read_video(tmp_path)
    assert_same_images(images)
    assert times == pytest.approx(np.arange(12) / 30)
    source = open_source(str(tmp_path), TimeRange(0.3, 0.6), frame_rate=10)
    assert [time for _, time in source.read_frames()] == pytest.approx([0.3, 0.4, 0.5])


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(IMAGES[0])[..., ::-1]).save(tmp_path / "1.jpg", exif=exif.tobytes(), quality=95)
    assert_same_images(read_video(tmp_path)[0], IMAGES[:1])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_thermal_images_keep_16_bits(tmp_path, suffix):
    thermal = IMAGES[0][..., 2].astype(np.uint16) + 7000
    cv2.imwrite(str(tmp_path / f"1.{suffix}"), thermal)
    assert np.array_equal(read_video(tmp_path)[0], [thermal])


@pytest.mark.parametrize(
    "second_image_bytes, expected_message",
    [
        (cv2.imencode(".jpg", IMAGES[1])[1].tobytes()[:4000], "not a readable image"),
        (cv2.imencode(".jpg", IMAGES[1][:, :100])[1].tobytes(), "100x180.*{}x{}".format(*FRAME_SIZE)),
        (cv2.imencode(".jpg", np.zeros((8, 9000), np.uint8))[1].tobytes(), "too large"),
    ],
    ids=["truncated", "different aspect ratio", "too large"],
)
def test_invalid_image_is_named_in_the_error(tmp_path, second_image_bytes, expected_message):
    cv2.imwrite(str(tmp_path / "1.jpg"), IMAGES[0])
    (tmp_path / "2.jpg").write_bytes(second_image_bytes)
    with pytest.raises(InputError, match=r"2\.jpg.*" + expected_message):
        read_video(tmp_path)


def test_raw_stream_with_b_frames_keeps_all_frames_at_its_declared_rate(tmp_path, capsys):
    images, times = read_video(write_video(tmp_path / "raw.h264", IMAGES, "-c:v libx264 -bf 3", frame_rate=10))
    assert_same_images(images)
    assert times == pytest.approx(np.arange(12) / 10) and capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "name, options",
    [
        ("raw.h265", "-c:v libx265 -preset ultrafast -x265-params log-level=none:vui-timing-info=0 -f hevc"),
        ("raw.mjpeg", "-c:v mjpeg -f mjpeg"),
    ],
)
def test_raw_stream_without_a_rate_prints_its_default_and_accepts_an_override(tmp_path, capsys, name, options):
    path = write_video(tmp_path / name, IMAGES, options, frame_rate=10)
    assert read_video(path)[1] == pytest.approx(np.arange(12) / 25)
    assert "assuming 25 fps (see --fps)" in capsys.readouterr().err
    with closing(open_source(str(path), TimeRange(0.5), frame_rate=10)) as source:
        assert [time for _, time in source.read_frames()] == pytest.approx(np.arange(5, 12) / 10)
    assert source.frame_rate == 10 and capsys.readouterr().err == ""


def test_frame_rate_override_is_rejected_for_a_file_with_timestamps(tmp_path):
    source = open_source(str(write_video(tmp_path / "a.mp4", IMAGES)), frame_rate=10)
    with closing(source), pytest.raises(InputError, match="--fps applies only"):
        next(source.read_frames())


@pytest.mark.parametrize(
    "name, shell_command",
    [
        ("a.ts", 'cat "$0" | "$@" -'),
        ("a.mkv", 'cat "$0" | "$@" /dev/stdin'),
        ("a.ts", '"$@" <(cat "$0")'),
        ("a.mp4", '"$@" - <"$0"'),
    ],
    ids=["dash", "/dev/stdin", "process substitution", "redirected file"],
)
def test_video_is_read_from_a_descriptor(tmp_path, name, shell_command):
    command = ["bash", "-c", shell_command, str(write_video(tmp_path / name, IMAGES)), *LO_TRACK, "--box", BOX]
    assert len(parse_csv_rows(subprocess.check_output(command, universal_newlines=True))) == len(IMAGES)


def test_mp4_that_needs_seeking_on_a_pipe_error_names_the_pipe(tmp_path):
    path = write_video(tmp_path / "a.mp4", IMAGES * 3, H264_OPTIONS + " -qp 0")
    with subprocess.Popen(["cat", str(path)], stdout=subprocess.PIPE) as process:
        pipe_path = f"/dev/fd/{process.stdout.fileno()}"
        with pytest.raises(InputError, match="on a pipe must have its index first"):
            read_video(pipe_path)


@pytest.mark.parametrize("name", ["both.mp4", "both.mkv"])
@pytest.mark.parametrize("start_index", [0, 9])
def test_default_thumbnail_stream_is_skipped(tmp_path, name, start_index):
    cv2.imwrite(str(tmp_path / "thumbnail.jpg"), np.zeros((400, 400, 3), np.uint8))
    inputs = ["-i", tmp_path / "thumbnail.jpg", "-i", write_video(tmp_path / "video.mp4", IMAGES, frame_rate=3)]
    options = "-map 0 -map 1 -c copy -disposition:v:0 default -disposition:v:1 0"
    run_ffmpeg(*inputs, *options.split(), tmp_path / name)
    assert_same_images(read_video(tmp_path / name, start=start_index / 3)[0], IMAGES[start_index:])


def test_frame_rate_is_that_of_the_decoded_stream(tmp_path):
    preview_path = write_video(tmp_path / "preview.mp4", IMAGES, H264_OPTIONS + " -s 160x90", frame_rate=5)
    inputs = ["-i", write_video(tmp_path / "main.mp4", IMAGES), "-i", preview_path]
    run_ffmpeg(*inputs, "-map", 0, "-map", 1, "-c", "copy", tmp_path / "both.mp4")
    with closing(open_source(str(tmp_path / "both.mp4"))) as source:
        assert_same_images([image for image, _ in source.read_frames()])
    assert source.frame_rate == 25


@pytest.mark.parametrize("damaged_second", [2, 5])
def test_mpeg_ts_error_has_the_time_of_the_damage_and_affects_only_its_time_range(tmp_path, damaged_second):
    path = write_video(tmp_path / "a.ts", IMAGES * 7, H264_OPTIONS + " -g 12", frame_rate=12)
    data = path.read_bytes()
    # A keyframe starts each second, and its first packet has the random access indicator. Remove two later packets.
    keyframe_offsets = [
        offset
        for offset in range(0, len(data), 188)
        if data[offset + 3] & 0x20 and data[offset + 4] and data[offset + 5] & 0x40
    ]
    offset = keyframe_offsets[damaged_second] + 3 * 188
    path.write_bytes(data[:offset] + data[offset + 2 * 188 :])
    with pytest.raises(InputError, match="damaged or truncated") as raised:
        read_video(path)
    # The decoder's threads report an error a few frames before that frame is output.
    assert damaged_second - 1.5 <= float(re.search(r"after ([\d.]+) s", str(raised.value)).group(1)) <= damaged_second
    assert len(read_video(path, end=0.5)[0]) == 6


def test_aspect_ratio_change_is_padded_and_reported_once(tmp_path, capsys):
    first_part = write_video(tmp_path / "a.h264", IMAGES[:6])
    second_part = write_video(tmp_path / "b.h264", IMAGES[6:], H264_OPTIONS + " -vf crop=240:180")
    (tmp_path / "both.h264").write_bytes(first_part.read_bytes() + second_part.read_bytes())
    padded_images = [np.pad(image[:, 40:280], ((0, 0), (40, 40), (0, 0)), "constant") for image in IMAGES[6:]]
    assert_same_images(read_video(tmp_path / "both.h264")[0], IMAGES[:6] + padded_images)
    assert capsys.readouterr().err.count("the frame size changed to 240x180; padding it to 320x180") == 1
