"""The second stage: refines each proposal in a window scaled to the object's length."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.image_adapter import create_image_adapter
from ql_tracker.detection.model import Model, extract_subgraph
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.detection.proposal import Proposal
from ql_tracker.detection.pyramid import Pyramid, build_network_input
from ql_tracker.network import ImageNoise, Propagator, compile_network, open_session

MIN_REFINEMENT_LOGIT = -7.0
"""Discard a proposal whose logit is below this after a refinement pass."""
MAX_PASS_COUNT = 3
PROBE_COUNT = 4


class RefinedProposal(NamedTuple):
    """The refinement network's output for one window."""

    proposal: Proposal
    predicted_std: float
    """In image pixels."""
    window: np.ndarray
    """(C, side, side): the network's input."""
    step: float
    """Image pixels per window pixel."""
    gain: float
    """Window value per fraction of full scale."""


class RefinementNetwork:
    """Runs a model's `sighting` subgraph: plain for the position, compiled for its covariance."""

    def __init__(self, model: Model, method: str) -> None:
        self._info = model.info
        self._adapter = create_image_adapter(model)
        network = extract_subgraph(model.network, "sighting")
        self._side = network.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
        self._session = open_session(extract_subgraph(model.network, "sighting", any_size=True))
        noise = ImageNoise(self._adapter.correlated_fraction, model.info.noise_blur)
        self._propagate = Propagator(
            compile_network(network, method=method, select=[0, 1], noise=noise, probes=PROBE_COUNT)
        )

    def refine_proposals(
        self, pyramid: Pyramid, proposals: Sequence[Proposal]
    ) -> list[RefinedProposal]:
        """Re-center each proposal's window on the network's output until it converges."""
        converged = []
        for pass_count in range(1, MAX_PASS_COUNT + 1):
            pending = []
            for proposal, refined in zip(
                proposals, self._run_network(pyramid, proposals), strict=True
            ):
                shift = math.dist(proposal.pixel, refined.proposal.pixel) / refined.step
                if pass_count == MAX_PASS_COUNT or (pass_count > 1 and shift < 1):
                    converged.append(refined)
                elif refined.proposal.logit > MIN_REFINEMENT_LOGIT:
                    pending.append(refined.proposal)
            proposals = pending
        return converged

    def propagate_noise(self, refined: RefinedProposal, noise: PixelNoise) -> RawDetection:
        """Return the detection, with the image's noise propagated to its pixel."""
        noise_std = refined.gain * self._adapter.get_input_noise_std(noise, refined.step)
        covariance = self._propagate(refined.window[None], noise_std).covariance.astype(float)
        logit, pixel, size = refined.proposal
        return RawDetection(pixel, logit, size, refined.predicted_std, covariance * refined.step**2)

    def _run_network(
        self, pyramid: Pyramid, proposals: Sequence[Proposal]
    ) -> list[RefinedProposal]:
        if not proposals:
            return []
        locations = [self._adapter.locate_window(p.pixel, p.size) for p in proposals]
        windows = np.stack([pyramid.extract_window(*at, self._side) for at in locations])
        gains = self._adapter.compute_gains(windows)
        batch = build_network_input(windows, gains)
        outputs = self._session.run(None, {"image": batch})[0].astype(float)
        refined = []
        for index, ((center, step), output) in enumerate(zip(locations, outputs, strict=True)):
            size = step * self._info.length * math.exp(min(max(output[3], -0.5), 0.5))
            proposal = Proposal(output[2], center + step * output[:2], size)
            predicted_std = step * math.exp(min(output[4], 2))
            gain = 1.0 if gains is None else float(gains[index])
            refined.append(RefinedProposal(proposal, predicted_std, batch[index], step, gain))
        return refined
