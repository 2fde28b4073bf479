"""Synthesis of training samples from annotated objects. `batch.synthesize_batch` is the entry point.

Most objects come from still images, so the changes between frames are simulated: the target moves to another
background, changes pose, meets distractors, is occluded or disappears.

Conventions:
    - A `canvas` is a square uint8 BGR crop. A function that takes one and returns no image draws on it in place.
    - A `side` is the square root of a box's area.
    - The order of random draws is part of the result: changing it changes every seeded run.
"""
