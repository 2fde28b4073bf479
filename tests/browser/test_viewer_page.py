"""The viewer page in Chromium, connected to a `lo-track` process."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from video_helpers import (
    BOX,
    FRAME_SIZE,
    get_row_box,
    is_on_target,
    make_small_sequence,
    parse_csv_rows,
    requires_gstreamer,
    run_ffmpeg,
    start_viewer,
    write_video,
)

from lotrack.app.cli import main
from lotrack.geometry import compute_iou
from lotrack.media.synthetic import BLUE, draw_sprite, render_car

PARKED_CAR_BOX = (230, 29, 40, 22)
SEQUENCE = make_small_sequence(
    25, draw=lambda image, _: draw_sprite(image, render_car(BLUE), (250, 40), PARKED_CAR_BOX[2:])
)

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("requires Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A page that fails the test on a script error or on a request to a host other than loopback."""
    errors = []
    page = browser.new_page(viewport={"width": 1000, "height": 700}, has_touch=True)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: re.match(r"file:|\w+://127.0.0.1:", request.url) or errors.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("page") / "clip.mp4", SEQUENCE)


@pytest.fixture(scope="module")
def static_video_path(video_path):
    """One minute of two stationary cars."""
    path = video_path.with_name("static.mp4")
    short_path = write_video(video_path.with_name("short.mp4"), SEQUENCE[:1] * 10)
    run_ffmpeg("-stream_loop", 150, "-i", short_path, "-c", "copy", path)
    return path


def open_viewer(page, process):
    page.goto(process.page_url)
    expect(page.get_by_role("status")).to_contain_text("Drag a box")


def convert_to_page_point(page, x, y):
    bounds = page.locator("#video").bounding_box()
    scale = min(bounds["width"] / FRAME_SIZE[0], bounds["height"] / FRAME_SIZE[1])
    return (
        bounds["x"] + bounds["width"] / 2 + (x - FRAME_SIZE[0] / 2) * scale,
        bounds["y"] + bounds["height"] / 2 + (y - FRAME_SIZE[1] / 2) * scale,
    )


def drag_with_mouse(page, start, end):
    page.mouse.move(*convert_to_page_point(page, *start))
    page.mouse.down()
    page.mouse.move(*convert_to_page_point(page, *end), steps=3)
    page.mouse.up()


def drag_with_touch(page, start, end):
    cdp_session = page.context.new_cdp_session(page)
    for event_type, frame_points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
        touch_points = [dict(zip("xy", convert_to_page_point(page, *frame_point))) for frame_point in frame_points]
        cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})


def get_frame_index(page):
    return int(page.locator("#frame-index").inner_text().split()[0])


def wait_for_frames(page, frame_count=3):
    start_index = get_frame_index(page)
    while get_frame_index(page) < start_index + frame_count:
        expect(page.locator("#frame-index")).not_to_have_text(page.locator("#frame-index").inner_text())


@pytest.mark.parametrize(
    "perform_drag, start, end, viewport_width",
    [
        (drag_with_mouse, (40, 79), (80, 101), 1000),
        (drag_with_mouse, (80, 101), (40, 79), 1000),
        (drag_with_touch, (40, 101), (80, 79), 400),
    ],
    ids=["down and right", "up and left", "by touch on a phone"],
)
def test_drag_in_any_direction_selects_the_target(page, video_path, perform_drag, start, end, viewport_width):
    page.set_viewport_size({"width": viewport_width, "height": 700})
    with start_viewer(video_path) as process:
        open_viewer(page, process)
        perform_drag(page, start, end)
        expect(page.get_by_role("status")).to_contain_text("Finished: 25 frames")
        rows = parse_csv_rows(process.stdout.read())
    assert get_row_box(rows[0]) == pytest.approx([40, 79, 40, 22], abs=1) and is_on_target(rows, SEQUENCE)
    expect(page.locator(".state")).to_have_text("tracking")
    expect(page.locator("#frame-rate")).to_contain_text("fps")
    expect(page.locator("#latency")).to_contain_text(" ms")
    has_pixels_script = (
        "chart => chart.getContext('2d').getImageData(0, 0, chart.width, chart.height).data.some(Boolean)"
    )
    assert page.locator("li canvas").evaluate(has_pixels_script)


def test_click_and_tap_select_several_targets_on_a_paused_frame(page, video_path):
    with start_viewer(video_path) as process:
        open_viewer(page, process)
        page.get_by_role("button", name="Pause").click()
        page.mouse.click(*convert_to_page_point(page, 60, 90))
        page.touchscreen.tap(*convert_to_page_point(page, 250, 40))
        expect(page.locator("#targets li")).to_have_count(2)
        expect(page.locator("#frame-index")).to_have_text("0 of 25")
        page.get_by_role("button", name="Resume").click()
        rows = parse_csv_rows(process.stdout.read())
    assert is_on_target(rows[::2], SEQUENCE) and is_on_target(rows[1::2], [(None, PARKED_CAR_BOX)] * 25)


def test_targets_can_be_corrected_added_and_removed_during_playback(page, static_video_path):
    with start_viewer(static_video_path, "--box", BOX, "--pace") as process:
        open_viewer(page, process)
        page.get_by_role("button", name="Correct").click()
        drag_with_mouse(page, (230, 29), (270, 51))
        wait_for_frames(page, 10)
        drag_with_mouse(page, (40, 79), (80, 101))
        expect(page.locator(".name")).to_have_text(["#0", "#1"])
        wait_for_frames(page)
        page.get_by_role("button", name="Remove").first.click()
        expect(page.locator(".name")).to_have_text(["#1"])
        wait_for_frames(page)
        process.terminate()
        rows = parse_csv_rows(process.stdout.read())
    corrected_rows = [row for row in rows if row["target"] == "0"]
    assert (
        compute_iou(get_row_box(corrected_rows[0]), SEQUENCE[0][1]) > 0.9
        and compute_iou(get_row_box(corrected_rows[-1]), PARKED_CAR_BOX) > 0.5
    )
    assert rows[-1]["target"] == rows[-2]["target"] == "1" and compute_iou(get_row_box(rows[-1]), SEQUENCE[0][1]) > 0.5


def test_invalid_selection_shows_an_error_and_can_be_retried(page, video_path):
    with start_viewer(video_path) as process:
        open_viewer(page, process)
        page.mouse.click(*convert_to_page_point(page, 160, -20))
        expect(page.get_by_role("alert")).to_contain_text("outside the frame")
        drag_with_mouse(page, (40, 79), (80, 101))
        assert is_on_target(parse_csv_rows(process.stdout.read()), SEQUENCE)


@requires_gstreamer
def test_pausing_a_live_source_freezes_only_the_display(page):
    with start_viewer("videotestsrc is-live=true pattern=smpte75 ! video/x-raw,width=320,height=180") as process:
        open_viewer(page, process)
        page.get_by_role("button", name="Pause").click()
        frozen_text = page.locator("#frame-index").inner_text()
        drag_with_mouse(page, (30, 100), (70, 140))
        lines = [process.stdout.readline() for _ in range(10)]
        assert lines[-1].split(",")[2] == "0" and page.locator("#frame-index").inner_text() == frozen_text
        page.get_by_role("button", name="Resume").click()
        expect(page.locator(".name")).to_have_text(["#0"])


@pytest.mark.parametrize("name", ["out.mp4", "out.webm"])
def test_annotated_video_plays_in_a_browser(page, video_path, tmp_path, name):
    assert main([str(video_path), "--box", BOX, "-o", str(tmp_path / name)]) == 0
    (tmp_path / "play.html").write_text(f'<video src="{name}" muted autoplay></video>')
    page.goto((tmp_path / "play.html").as_uri())
    page.wait_for_function("document.querySelector('video').ended")
    width, duration = page.locator("video").evaluate("video => [video.videoWidth, video.duration]")
    assert width == FRAME_SIZE[0] and duration == pytest.approx(1, abs=0.05)
