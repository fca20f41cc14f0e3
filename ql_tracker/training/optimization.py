"""The optimization loop. Its length is counted in steps, so that a seed fixes the result."""

from collections.abc import Callable

import torch
from torch import nn
from tqdm import trange

MOMENTUM = 0.9


def optimize_network(
    network: nn.Module,
    compute_loss: Callable[[], torch.Tensor],
    step_count: int,
    name: str,
    learning_rate: float = 0.02,
) -> None:
    """Minimize `compute_loss`, which draws a new batch at each call, over the network's weights.

    Hidden layers use orthogonalized momentum (Muon), which needs several times fewer examples than
    Adam. The last layer and the biases use Adam.
    """
    hidden = [weight for weight in network.parameters() if weight.ndim > 1][:-1]
    others = [p for p in network.parameters() if not any(p is weight for weight in hidden)]
    adam = torch.optim.Adam(others, betas=(0.9, 0.99))
    momenta = [torch.zeros_like(weight) for weight in hidden]
    progress = trange(step_count, desc=name, unit="step", mininterval=1.0, smoothing=0.05)
    for step in progress:
        learning_rate_factor = min((step + 1) / 20, 1 - step / step_count)
        network.zero_grad()
        value = compute_loss()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 5.0)
        adam.param_groups[0]["lr"] = 0.2 * learning_rate * learning_rate_factor
        adam.step()
        with torch.no_grad():
            for weight, momentum in zip(hidden, momenta, strict=True):
                assert weight.grad is not None
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                direction = _orthogonalize(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                weight.mul_(1 - 0.02 * learning_rate * learning_rate_factor)
                weight.sub_(
                    direction.view(weight.shape), alpha=learning_rate * learning_rate_factor
                )
        progress.set_postfix(loss=f"{value.item():.3f}", refresh=False)


def _orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    """The matrix with its singular values brought near 1 by a quintic Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
