"""Alpha blending of cutouts and their shadows onto a canvas."""

from typing import NamedTuple

import cv2
import numpy as np

from lotrack.geometry import Vector2

from ..data.annotations import Box


class Cutout(NamedTuple):
    pixels: np.ndarray  # BGRA
    box: Box  # of the object, within `pixels`


class ShadowParameters(NamedTuple):
    offset: Vector2  # from the object's base to the top of its shadow, in object heights
    opacity: float  # the fraction of the light that the shadow blocks


def blend_cutout(canvas: np.ndarray, cutout: Cutout, center: Vector2, opacity: float = 1.0) -> Box:
    """Blend `cutout` at the integer offset that puts its box nearest `center`, and return that box on the canvas."""
    x, y, width, height = cutout.box
    left, top = round(center[0] - x - width / 2), round(center[1] - y - height / 2)
    rows, columns = cutout.pixels.shape[:2]
    background = canvas[max(top, 0) : max(top + rows, 0), max(left, 0) : max(left + columns, 0)]
    if background.size:
        foreground = cutout.pixels[max(-top, 0) :, max(-left, 0) :][: background.shape[0], : background.shape[1]]
        alpha = foreground[..., 3] * np.float32(opacity / 255)
        background[:] = cv2.blendLinear(cv2.cvtColor(foreground, cv2.COLOR_BGRA2BGR), background, alpha, 1 - alpha)
    return left + x, top + y, width, height


def cast_shadow(canvas: np.ndarray, cutout: Cutout, center: Vector2, shadow: ShadowParameters) -> None:
    """Darken the canvas under the cutout's alpha, sheared about the bottom edge of its box."""
    offset_x, offset_y = shadow.offset
    x, y, width, height = cutout.box
    shift_x = center[0] - x - width / 2 + offset_x * (y + height)
    shift_y = center[1] + height / 2 + offset_y * (y + height)
    matrix = np.array(((1, -offset_x, shift_x), (0, -offset_y, shift_y)))
    alpha = cv2.warpAffine(cv2.extractChannel(cutout.pixels, 3), matrix, canvas.shape[1::-1])
    blocked_light = cv2.multiply(canvas, cv2.cvtColor(alpha, cv2.COLOR_GRAY2BGR), scale=shadow.opacity / 255)
    cv2.subtract(canvas, blocked_light, canvas)
