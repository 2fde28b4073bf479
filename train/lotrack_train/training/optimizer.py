"""Muon for the hidden convolutions with AdamW for the other parameters; or SGD, as in the LightOcean paper.

`torch.optim.Muon` is not used because it accepts only matrices and computes in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MUON_WEIGHT_DECAY = 0.03
MUON_UPDATE_RMS = 0.2  # about that of AdamW


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move every singular value toward 1, with the quintic Newton-Schulz iteration of Jordan et al.

    `matrix` may be a batch of matrices.
    """
    if matrix.shape[-2] > matrix.shape[-1]:
        return orthogonalize_matrix(matrix.mT).mT
    matrix = matrix / (matrix.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    add_product = torch.addmm if matrix.ndim == 2 else torch.baddbmm
    for _ in range(5):
        gram = matrix @ matrix.mT
        matrix = add_product(matrix, add_product(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def is_hidden_convolution(parameter: Tensor) -> bool:
    return parameter.ndim == 4 and len(parameter) >= 16


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum, scaled to use the same learning rate as AdamW."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = MUON_WEIGHT_DECAY) -> None:
        super().__init__(parameters, {"lr": 0.0, "momentum": 0.93})
        self._weight_decay = weight_decay

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not parameters:
                continue
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
            momentum_buffers = [self.state[parameter]["momentum_buffer"] for parameter in parameters]
            gradients = [parameter.grad for parameter in parameters]
            torch._foreach_lerp_(momentum_buffers, gradients, 1 - group["momentum"])
            updates = self._orthogonalize_updates(torch._foreach_lerp(gradients, momentum_buffers, group["momentum"]))
            torch._foreach_mul_(parameters, 1 - group["lr"] * self._weight_decay)
            for parameter, update in zip(parameters, updates, strict=True):
                step_size = MUON_UPDATE_RMS * group["lr"] * max(update.shape) ** 0.5
                parameter.add_(update.reshape(parameter.shape), alpha=-step_size)

    def _orthogonalize_updates(self, updates: Iterable[Tensor]) -> list[Tensor]:
        return [orthogonalize_matrix(update.flatten(1)) for update in updates]


class BatchedMuon(Muon):
    """Muon with fewer GPU kernel launches: updates of one shape are orthogonalized together, in bfloat16 on a GPU."""

    def _orthogonalize_updates(self, updates: Iterable[Tensor]) -> list[Tensor]:
        updates_by_shape: dict[torch.Size, dict[int, Tensor]] = defaultdict(dict)
        for index, update in enumerate(updates):
            updates_by_shape[update.shape][index] = update
        results: dict[int, Tensor] = {}
        for group in updates_by_shape.values():
            matrices = torch.stack(list(group.values())).flatten(2)
            matrices = orthogonalize_matrix(matrices.bfloat16() if matrices.is_cuda else matrices)
            results.update(zip(group, matrices, strict=True))
        return [results[index] for index in range(len(results))]


def make_optimizers(model: nn.Module, name: str) -> list[torch.optim.Optimizer]:
    """Return the optimizers for `name`, "muon" or "sgd". The caller sets their learning rate before each step."""
    if name == "sgd":
        return [torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=1e-4)]
    muon_parameters: list[Tensor] = []
    adamw_parameters: list[Tensor] = []
    for parameter in model.parameters():
        (muon_parameters if is_hidden_convolution(parameter) else adamw_parameters).append(parameter)
    return [Muon(muon_parameters), torch.optim.AdamW(adamw_parameters, betas=(0.9, 0.99), weight_decay=0.0, fused=True)]
