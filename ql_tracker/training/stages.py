"""Training data and losses of the proposal, refinement and noise networks."""

import copy
import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from tqdm import tqdm

from ql_tracker.detection.model import Model
from ql_tracker.detection.proposal import (
    NOMINAL_OBJECT_LENGTH,
    OBJECT_LENGTH_RANGE,
    STRIDE,
    ProposalNetwork,
    get_coarse_regions,
)
from ql_tracker.detection.pyramid import Pyramid, build_network_input, compute_brightness_gains
from ql_tracker.training import networks
from ql_tracker.training.mining import FalsePositive, sample_false_positive
from ql_tracker.training.optimization import optimize_network
from ql_tracker.training.sampling import NO_TARGETS, LabeledImage, PatchSampler, sample_log_uniform

PROPOSAL_BATCH_SIZE = 48
REFINEMENT_BATCH_SIZE = 128
MINED_BATCH_SIZE = 12
MINING_SCHEDULE = (0.3, 0.55, 0.75)
"""The fractions of the refinement's steps after which the ground photos are mined."""
POSITIVE_RADIUS_PX, NEGATIVE_RADIUS = 4.5, 0.33
"""A window is positive within the first (px) of a target, negative beyond the second (lengths)."""
POSITIVE_LOG_SCALE, NEGATIVE_LOG_SCALE = 0.35, 0.5
"""The same bounds on the logarithm of a target's length over the window's."""


def train_proposal_network(
    sampler: PatchSampler, rng: np.random.Generator, step_count: int
) -> nn.Module:
    """Train the network that outputs a heatmap of targets in `OBJECT_LENGTH_RANGE`."""
    network = networks.build_proposal_network(sampler.channels).to(
        memory_format=torch.channels_last
    )  # type: ignore[call-overload]
    side = sampler.info.image_side or 48
    grid = STRIDE * (np.arange(side // STRIDE) + 0.5) - 0.5
    cells = np.stack(np.meshgrid(grid, grid))

    def compute_loss() -> torch.Tensor:
        samples = []
        for type_draw in rng.random(PROPOSAL_BATCH_SIZE):
            center = rng.uniform(1, side - 2, 2) if type_draw < 0.8 else None
            length = sample_log_uniform(
                rng, 0.9 * OBJECT_LENGTH_RANGE[0], 1.1 * OBJECT_LENGTH_RANGE[1]
            )
            samples.append(
                sampler.sample_patch(rng, side, center, length * (4 if type_draw < 0.03 else 1))
            )
        truth = np.full((PROPOSAL_BATCH_SIZE, 3, *cells.shape[1:]), 99, np.float32)
        for nearest, sample in zip(truth, samples, strict=True):
            for u, v, length in sample.targets[sample.targets[:, 2] < 1.5 * OBJECT_LENGTH_RANGE[1]]:
                offset = (np.array([u, v])[:, None, None] - cells) / STRIDE
                nearer = np.hypot(*offset) < np.hypot(*nearest[:2])
                nearest[:2, nearer], nearest[2, nearer] = (
                    offset[:, nearer],
                    np.log(length / NOMINAL_OBJECT_LENGTH),
                )
        images = np.stack([sample.image for sample in samples])
        gains = compute_brightness_gains(images) * rng.lognormal(0, 0.4, PROPOSAL_BATCH_SIZE)
        output = network(_build_batch(images, None if sampler.info.image_side else gains))
        labels = torch.from_numpy(truth)
        distance = labels[:, :2].square().sum(dim=1).sqrt()
        is_positive, is_near = distance < 0.75, distance < 1.3
        presence_loss = functional.binary_cross_entropy_with_logits(
            output[:, 0], is_positive.float(), (is_positive | ~is_near).float(), reduction="sum"
        )
        position_loss = ((output[:, 1:] - labels).abs().sum(dim=1) * is_near).sum()
        return (presence_loss + 0.5 * position_loss) / PROPOSAL_BATCH_SIZE

    optimize_network(network, compute_loss, step_count, "proposal")
    return network


def mine_hard_negatives(
    sampler: PatchSampler, network: nn.Module, rng: np.random.Generator, count: int
) -> list[LabeledImage]:
    """Collect the windows around the proposal network's false positives."""
    info, side = sampler.info, sampler.info.image_side or 256
    proposal_network = ProposalNetwork(
        Model(networks.export_branches({"map": network}, (sampler.channels, side, side)), info)
    )
    hard_negatives: list[LabeledImage] = []
    for _ in tqdm(range(count), desc="hard negatives", unit="image", mininterval=1.0, disable=None):
        image, targets, _ = sampler.sample_patch(
            rng, side, None, 2 * sample_log_uniform(rng, *OBJECT_LENGTH_RANGE)
        )
        pyramid = Pyramid(image.squeeze(), sampler.channels, reduce=not info.image_side)
        for _, pixel, size in proposal_network.generate_proposals(
            pyramid, get_coarse_regions(pyramid)
        ):
            if (np.hypot(*(targets[:, :2] - pixel).T) > 0.6 * targets[:, 2]).all():
                center, step = (
                    (np.floor(pixel) + 0.5, 1) if info.image_side else (pixel, size / info.length)
                )
                window = pyramid.extract_window(center, step, sampler.window)
                hard_negatives.append(LabeledImage(window.astype(np.float16), NO_TARGETS))
    return hard_negatives


def train_refinement_network(
    sampler: PatchSampler,
    hard_negatives: list[LabeledImage],
    rng: np.random.Generator,
    step_count: int,
    mine_ground: Callable[[nn.Module], list[FalsePositive]] | None = None,
) -> nn.Module:
    """Train the network that classifies a window and regresses the target's position.

    Its error variance is modeled as (k · noise)² + std². k is learned and then discarded, so the
    predicted std covers only what propagated noise does not explain. `mine_ground` returns the
    false positives of the network so far, which join the later batches.
    """
    build_network = (
        networks.FixedSizeRefinementNetwork
        if sampler.info.image_side
        else networks.build_refinement_network
    )
    network = build_network(sampler.channels, sampler.window).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    log_k = nn.Parameter(torch.zeros(()))
    trainable = nn.ModuleList([network, nn.ParameterList([log_k])])
    info, window_center = sampler.info, (sampler.window - 1) / 2
    step_indices = itertools.count()
    mining_steps = {round(fraction * step_count) for fraction in MINING_SCHEDULE}
    mined: list[FalsePositive] = []

    def compute_loss() -> torch.Tensor:
        if next(step_indices) in mining_steps and mine_ground:
            mined.extend(mine_ground(copy.deepcopy(network)))
            mined.sort(key=lambda item: -item.detection.logit)
        mined_count = min(len(mined), MINED_BATCH_SIZE)
        samples = [sample_false_positive(mined, sampler.window, rng) for _ in range(mined_count)]
        samples += [
            _sample_window(sampler, hard_negatives, rng)
            for _ in range(REFINEMENT_BATCH_SIZE - mined_count)
        ]
        truth = np.full((REFINEMENT_BATCH_SIZE, 3), 99, np.float32)
        for row, sample in zip(truth, samples, strict=True):
            for u, v, length in sample.targets.tolist():
                if math.hypot(u - window_center, v - window_center) < math.hypot(*row[:2]):
                    row[:] = u - window_center, v - window_center, math.log(length / info.length)
        images = np.stack([sample.image for sample in samples], dtype=np.float32)
        gains = (
            np.ones(REFINEMENT_BATCH_SIZE) if info.image_side else compute_brightness_gains(images)
        )
        output = network(_build_batch(images, None if info.image_side else gains))
        labels = torch.from_numpy(truth)
        distance, scale = labels[:, :2].norm(dim=1), labels[:, 2].abs()
        is_positive = (distance < POSITIVE_RADIUS_PX) & (scale < POSITIVE_LOG_SCALE)
        is_negative = (distance > max(NEGATIVE_RADIUS * info.length, POSITIVE_RADIUS_PX)) | (
            scale > NEGATIVE_LOG_SCALE
        )
        presence_loss = functional.binary_cross_entropy_with_logits(
            output[:, 2], is_positive.float(), (is_positive | is_negative).float(), reduction="sum"
        )
        noise = torch.from_numpy(gains * [sample.noise_std for sample in samples]).float()[
            ~is_negative
        ]
        output, labels = output[~is_negative], labels[~is_negative]
        squared = (output[:, :2] - labels[:, :2]).square().sum(dim=1)
        variance = (log_k.exp() * noise) ** 2 + (2 * output[:, 4].clamp(-6, 3)).exp()
        position_loss = (squared + 2 * variance.detach()).sqrt().sum()
        std_loss = (variance.log() + 5 * torch.log1p(squared.detach() / (8 * variance))).sum()
        length = (output[:, 3] - labels[:, 2]).abs().sum()
        return (
            2 * presence_loss + 3 * position_loss + 0.1 * std_loss + length
        ) / REFINEMENT_BATCH_SIZE

    optimize_network(trainable, compute_loss, step_count, "refinement")
    return network


def _sample_window(
    sampler: PatchSampler, hard_negatives: list[LabeledImage], rng: np.random.Generator
) -> LabeledImage:
    """Sample a window on the target, on a distractor, or at a wrong position or scale."""
    type_draw, offset_draw, *edge_draws = rng.random(6).tolist()
    if type_draw < 0.13 and hard_negatives:
        image = np.rot90(
            hard_negatives[rng.integers(len(hard_negatives))].image, 2 * (offset_draw < 0.5)
        )
        return LabeledImage(image[::-1] if edge_draws[0] < 0.5 else image, NO_TARGETS)
    side, max_offset = sampler.window, 1.5 if offset_draw < 0.6 else 3.2
    length = sampler.info.length * rng.lognormal(0, 0.05 * max_offset)
    if 0.13 <= type_draw < 0.16:
        max_offset, length = side / 2, length * sample_log_uniform(rng, 1, 5)
    elif 0.16 <= type_draw < 0.22:
        max_offset, length = side / 4, length * sample_log_uniform(rng, 0.4, 1.1)
    is_negative = type_draw > (0.97 if sampler.info.image_side else 0.8)
    center = None if is_negative else (side - 1) / 2 + rng.uniform(-max_offset, max_offset, 2)
    sample = sampler.sample_patch(rng, side, center, length)
    for rotation_count, edge in enumerate(edge_draws):  # The frame may end within the window.
        if edge < 0.08:
            np.rot90(sample.image, rotation_count)[: 1 + int(0.4 * side * (edge / 0.08) ** 2)] = 0
    return sample


def train_noise_network(
    sampler: PatchSampler, rng: np.random.Generator, step_count: int
) -> nn.Module:
    """Train the network that estimates the noise std of a frame."""
    network, side = networks.build_noise_network(), sampler.info.image_side

    def compute_loss() -> torch.Tensor:
        samples = [
            sampler.sample_patch(rng, side, rng.uniform(5, side - 6, 2), 0) for _ in range(64)
        ]
        output = network(_build_batch(np.stack([sample.image for sample in samples]), None))
        labels = torch.tensor([[math.log(sample.noise_std)] for sample in samples])
        return functional.mse_loss(output, labels)

    optimize_network(network, compute_loss, step_count, "noise level")
    return network


def _build_batch(images: np.ndarray, gains: np.ndarray | None) -> torch.Tensor:
    batch = torch.from_numpy(build_network_input(images, gains))
    return batch.contiguous(memory_format=torch.channels_last)
