"""Random tensors on one device, from PyTorch's global generator."""

from typing import NamedTuple

import torch
from torch import Tensor


class RandomValues(NamedTuple):
    device: torch.device
    batch_shape: tuple[int, ...] = ()  # precedes the shape that each method is given

    def draw_uniform(self, *shape: int) -> Tensor:
        return torch.rand(*self.batch_shape, *shape, device=self.device)

    def draw_normal(self, *shape: int) -> Tensor:
        return torch.randn(*self.batch_shape, *shape, device=self.device)

    def draw_weighted_indices(self, cumulative_weights: Tensor) -> Tensor:
        """Draw indices into `cumulative_weights`, which rises to 1."""
        return torch.searchsorted(cumulative_weights, self.draw_uniform()).clamp(max=len(cumulative_weights) - 1)

    def draw_indices(self, lengths: Tensor) -> Tensor:
        """Draw one index below each of `lengths`."""
        return (self.draw_uniform() * lengths).long().clamp(max=lengths - 1)

    def draw_nearby_indices(self, indices: Tensor, max_gaps: Tensor, lengths: Tensor) -> Tensor:
        """Draw one index below each of `lengths`, within `max_gaps` of `indices`."""
        first, last = (indices - max_gaps).clamp(min=0), torch.minimum(indices + max_gaps, lengths - 1)
        return first + self.draw_indices(last - first + 1)

    def draw_elements(self, values: Tensor) -> Tensor:
        return values[torch.randint(len(values), self.batch_shape, device=self.device)]
