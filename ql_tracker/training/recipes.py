"""Training pipelines, from a patch sampler to an uncalibrated model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch

from ql_tracker.detection.model import Model
from ql_tracker.training import networks, stages
from ql_tracker.training.dense import EXAMPLE_COUNT, train_dense_network
from ql_tracker.training.mining import FalsePositive, find_false_positives
from ql_tracker.training.paper import PaperPatchSampler
from ql_tracker.training.sampling import PatchSampler

PROPOSAL_STEP_COUNT = 1500
MINED_IMAGE_COUNT = 2500
REFINEMENT_STEP_COUNT = 3000
NOISE_STEP_COUNT = 600
"""These counts are for `--effort 1`."""


def train_two_stage_model(
    sampler: PatchSampler,
    rng: np.random.Generator,
    step_scale: float,
    photos: Sequence[np.ndarray] = (),
) -> Model:
    """Train the proposal network, mine its hard negatives, and train the refinement network.

    The false positives in `photos`, which must not show the target, are mined during the last step.
    """
    _initialize_torch(rng)
    # The refinement network determines the accuracy, so it gets most of the extra steps.
    reduced_scale = min(step_scale, math.sqrt(step_scale))
    proposal_network = stages.train_proposal_network(
        sampler, rng, math.ceil(PROPOSAL_STEP_COUNT * reduced_scale)
    )
    hard_negatives = stages.mine_hard_negatives(
        sampler, proposal_network, rng, math.ceil(MINED_IMAGE_COUNT * step_scale)
    )
    shape = sampler.channels, sampler.window, sampler.window

    def mine_ground(network: torch.nn.Module) -> list[FalsePositive]:
        graph = networks.export_branches({"sighting": network, "map": proposal_network}, shape)
        return find_false_positives(Model(graph, sampler.info), photos)

    step_count = math.ceil(REFINEMENT_STEP_COUNT * step_scale)
    refinement_network = stages.train_refinement_network(
        sampler, hard_negatives, rng, step_count, mine_ground if photos else None
    )
    branches = {"sighting": refinement_network, "map": proposal_network}
    if sampler.info.image_side:
        branches["noise"] = stages.train_noise_network(
            sampler, rng, math.ceil(NOISE_STEP_COUNT * reduced_scale)
        )
    return Model(networks.export_branches(branches, shape), sampler.info)


def train_dense_model(rng: np.random.Generator, step_scale: float) -> Model:
    """Train the paper's dense detector and a network that estimates the noise std."""
    _initialize_torch(rng)
    sampler = PaperPatchSampler(rng)
    branches = {
        "pixel": train_dense_network(rng, math.ceil(EXAMPLE_COUNT * step_scale)),
        "noise": stages.train_noise_network(sampler, rng, math.ceil(NOISE_STEP_COUNT * step_scale)),
    }
    side = sampler.info.image_side
    return Model(
        networks.export_branches(branches, (1, side, side)), replace(sampler.info, two_stage=False)
    )


def _initialize_torch(rng: np.random.Generator) -> None:
    torch.manual_seed(int(rng.integers(2**31)))
    torch.set_num_threads(1)  # These networks are too small to gain from more.
    torch.set_flush_denormal(True)
    cv2.setNumThreads(1)
