"""Synthetic aerial video with exact ground truth, for `--demo`, export validation and the tests."""

import math
from typing import Iterator, Tuple

import cv2
import numpy as np

from ..geometry import Vector2
from ..result import Box

Color = Tuple[int, int, int]  # BGR

RED, BLUE, WHITE, YELLOW = (40, 40, 205), (190, 105, 35), (228, 230, 230), (45, 200, 235)
DEMO_FRAME_COUNT = 240
DEMO_FRAME_RATE = 30
DEMO_TREE_RADIUS = 46  # pixels


def generate_noise(width: int, height: int, cell_size: int, rng: np.random.RandomState) -> np.ndarray:
    """Return (height, width) float32 smooth noise of about unit variance, with features `cell_size` pixels wide."""
    grid = rng.randn(height // cell_size + 2, width // cell_size + 2).astype(np.float32)
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def render_terrain(width: int, height: int, seed: int = 0) -> np.ndarray:
    """Return a (height, width, 3) uint8 BGR top view of grass, soil and bushes."""
    rng = np.random.RandomState(seed)

    def generate_octave(cell_size: int) -> np.ndarray:
        return generate_noise(width, height, cell_size, rng)

    soil_fraction = np.clip(generate_octave(150) + 0.3 * generate_octave(25), 0, 1)
    brightness = 5 * generate_octave(40) + 4 * generate_octave(9) + 3 * generate_octave(2)
    layers = cv2.merge((soil_fraction, brightness, np.ones_like(soil_fraction)))
    layers_to_bgr = np.array(((42, 1, 72), (24, 1, 124), (62, 1, 96)), np.float32)
    image = cv2.convertScaleAbs(cv2.transform(layers, layers_to_bgr))
    for _ in range(width * height // 14000):
        draw_tree(image, (rng.uniform(0, width), rng.uniform(0, height)), rng.uniform(4, 14), rng)
    return image


def draw_tree(image: np.ndarray, center: Vector2, radius: float, rng: np.random.RandomState) -> None:
    """Draw, in place, foliage that occludes everything within `radius` pixels. `rng`'s state determines the tree."""
    x, y = int(center[0]), int(center[1])
    cv2.circle(image, (x, y), int(radius), (34, 66, 40), -1, cv2.LINE_AA)
    for angle_fraction, area_fraction, brightness in rng.rand(int(8 + radius**2 / 12), 3):
        distance, angle = radius * math.sqrt(area_fraction), 2 * math.pi * angle_fraction
        leaf_center = (x + int(distance * math.cos(angle)), y + int(distance * math.sin(angle)))
        color = (30 + 22 * brightness, 68 + 48 * brightness, 38 + 30 * brightness)
        cv2.circle(image, leaf_center, int(2 + radius / 12), color, -1, cv2.LINE_AA)


def render_car(color: Color) -> np.ndarray:
    """Return a (64, 128, 4) uint8 BGRA sprite: the top view of a car that faces right."""
    sprite = np.full((64, 128, 4), (*color, 0), np.uint8)
    outline_color = tuple(0.7 * value for value in color)
    body = np.array(((4, 12), (14, 2), (106, 2), (125, 14), (125, 49), (106, 61), (14, 61), (4, 51)))
    cv2.fillConvexPoly(sprite, body, (*color, 255), cv2.LINE_AA)
    cv2.polylines(sprite, [body], True, (*outline_color, 255), 4, cv2.LINE_AA)
    cabin = np.array(((22, 14), (34, 8), (84, 8), (96, 15), (96, 48), (84, 55), (34, 55), (22, 49)))
    cv2.fillConvexPoly(sprite, cabin, (52, 42, 34, 255), cv2.LINE_AA)
    cv2.rectangle(sprite, (36, 14), (76, 49), (*color, 255), -1)
    for headlight_y in (15, 48):
        cv2.circle(sprite, (118, headlight_y), 4, (225, 245, 250, 255), -1, cv2.LINE_AA)
    return sprite


def draw_sprite(image: np.ndarray, sprite: np.ndarray, center: Vector2, size: Vector2, angle: float = 0.0) -> Box:
    """Blend a BGRA sprite into `image` in place, scaled to `size` pixels and rotated by `angle` radians.

    Returns:
        The sprite's bounding box, which may extend outside the image.
    """
    if size[0] < sprite.shape[1] / 2:
        sprite = cv2.resize(sprite, (math.ceil(2 * size[0]), math.ceil(2 * size[1])), interpolation=cv2.INTER_AREA)
    sprite_size = np.array(sprite.shape[1::-1])
    rotation = np.array(((math.cos(angle), -math.sin(angle)), (math.sin(angle), math.cos(angle))))
    box_size = np.abs(rotation) @ size
    top_left = np.asarray(center) - box_size / 2
    left, top = np.maximum(top_left - 1, 0).astype(int)
    right, bottom = np.maximum(top_left + box_size + 2, 0).astype(int)
    background = image[top:bottom, left:right]
    if background.size:
        matrix = rotation * (size / sprite_size)
        translation = np.subtract(center, (left + 0.5, top + 0.5)) - matrix @ (sprite_size - 1) / 2
        foreground = cv2.warpAffine(sprite, np.column_stack((matrix, translation)), background.shape[1::-1])
        alpha = foreground[..., 3:] / np.float32(255)
        background[:] = foreground[..., :3] * alpha + background * (1 - alpha)
    return Box(*top_left.tolist(), *box_size.tolist())


def generate_demo_frames() -> Iterator[Tuple[np.ndarray, Box, bool]]:
    """Render the demo clip: a moving camera tracks a red car along a road and under two trees.

    Yields:
        A new (360, 640, 3) uint8 BGR image, the car's box, and whether the car is entirely unoccluded.
    """
    world = _render_demo_world()
    tree_centers = [(x, _compute_road_y(x) + 14) for x in (840, 890)]
    occlusion_left, occlusion_right = tree_centers[0][0] - DEMO_TREE_RADIUS, tree_centers[-1][0] + DEMO_TREE_RADIUS
    # Sprite, initial x, pixels per frame, and offset from the center line. The first car is the target.
    cars = [(render_car(RED), 320, 4.2, 18), (render_car(BLUE), 900, -3.6, -18), (render_car(WHITE), 1900, -3.6, -18)]
    for index in range(DEMO_FRAME_COUNT):
        left, top = int(30 + 4 * index + 40 * math.sin(index / 25)), int(120 + 45 * math.sin(index / 33))
        image = world[top : top + 360, left : left + 640].copy()
        boxes = []
        for sprite, initial_x, velocity, lane_offset in cars:
            x = initial_x + velocity * index
            angle = math.atan(_compute_road_y(x + 0.5) - _compute_road_y(x - 0.5)) + (velocity < 0) * math.pi
            center = (x - left, _compute_road_y(x) + lane_offset - top)
            boxes.append(draw_sprite(image, sprite, center, (52, 26), angle))
        for seed, (x, y) in enumerate(tree_centers):
            draw_tree(image, (x - left, y - top), DEMO_TREE_RADIUS, np.random.RandomState(seed))
        box = boxes[0]
        yield image, box, box.x + box.w + left < occlusion_left or box.x + left > occlusion_right


def _compute_road_y(x: float) -> float:
    return 300 + 70 * math.sin(x / 170)


def _render_demo_world() -> np.ndarray:
    """Return the terrain with the road's shoulders, surface and dashed center line."""
    world = render_terrain(1700, 600)
    center_line = np.array([(x, _compute_road_y(x)) for x in range(-10, 1720, 10)]).round().astype(np.int32)
    cv2.polylines(world, [center_line], False, (140, 150, 152), 84, cv2.LINE_AA)
    cv2.polylines(world, [center_line], False, (92, 90, 88), 74, cv2.LINE_AA)
    cv2.polylines(world, list(center_line[:172].reshape(-1, 4, 2)[:, :2]), False, (200, 205, 205), 1, cv2.LINE_AA)
    return world
