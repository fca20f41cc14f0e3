"""The paper's dense detector, trained on the examples that its appendix A.5 describes."""

import copy
import itertools
import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import tqdm, trange

from ql_tracker.training.networks import build_dense_network
from ql_tracker.training.paper import PaperPatchSampler

EXAMPLE_COUNT = 250_000
BATCH_SIZE = 500
LEARNING_RATE = 2e-3
"""Ten times the paper's, at which the loss takes hundreds of epochs to stop falling."""
MAX_EPOCHS_WITHOUT_IMPROVEMENT = 5
"""Epochs without a lower validation loss before training ends."""
_SIDE = PaperPatchSampler.info.image_side
_CENTER = (_SIDE - 1) / 2
_MAX_OFFSET = np.array([_SIDE - 11, _SIDE - 29 / 3]) / 2
"""The largest offset from the center at which the target is fully in view, px."""
_POSITION_STD = 2.6
"""The std of the target's position, px; the simulated flights have 2."""
_OUTPUT_SCALE = 3.0
"""Pixels per output unit during training."""


def train_dense_network(rng: np.random.Generator, example_count: int) -> nn.Module:
    """Adam on the squared error of a fixed set, until the validation loss stops falling."""
    images, positions = _generate_examples(rng, example_count)
    validation_images, validation_positions = _generate_examples(rng, max(example_count // 50, 100))
    network = build_dense_network()
    adam = torch.optim.AdamW(network.parameters(), LEARNING_RATE, (0.9, 0.99), weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, factor=0.3, patience=1)
    best_loss, best, best_epoch = math.inf, network, 0
    for epoch in (progress := tqdm(itertools.count(), desc="dense", unit="epoch", disable=None)):
        for batch in torch.randperm(example_count).split(BATCH_SIZE):
            adam.zero_grad()
            functional.mse_loss(network(images[batch].float()), positions[batch]).backward()
            adam.step()
        with torch.no_grad():
            loss = functional.mse_loss(
                network(validation_images.float()), validation_positions
            ).item()
        schedule.step(loss)
        if loss < 0.997 * best_loss:
            best_loss, best, best_epoch = loss, copy.deepcopy(network), epoch
        progress.set_postfix(
            validation_px=f"{_OUTPUT_SCALE * math.sqrt(2 * best_loss):.3f}", best=best_epoch
        )
        if epoch >= best_epoch + MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            break
    last = best[-1]
    assert isinstance(last, nn.Linear)
    with torch.no_grad():
        last.weight.mul_(_OUTPUT_SCALE)
        last.bias.mul_(_OUTPUT_SCALE).add_(_CENTER)
    return best


def _generate_examples(rng: np.random.Generator, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    sampler = PaperPatchSampler(rng, patches_per_ground=10)
    images = np.empty((count, 1, _SIDE, _SIDE), np.float16)
    positions = np.empty((count, 2), np.float32)
    for index in trange(count, desc="examples", mininterval=1.0):
        position = _CENTER + rng.normal(0, _POSITION_STD, 2).clip(-_MAX_OFFSET, _MAX_OFFSET)
        image, targets, _ = sampler.sample_patch(rng, _SIDE, position, 0)
        images[index, 0], positions[index] = (
            image[..., 0],
            (targets[0, :2] - _CENTER) / _OUTPUT_SCALE,
        )
    return torch.from_numpy(images), torch.from_numpy(positions)
