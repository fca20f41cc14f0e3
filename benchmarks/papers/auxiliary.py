"""Train the paper's 6-40-60-2 auxiliary network, which predicts the dense detector's pixel.

The shipped one: python -m benchmarks.papers.auxiliary ql_tracker/models/paper_auxiliary.onnx
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from tqdm import trange

from benchmarks.export import export_module
from benchmarks.papers import world
from benchmarks.perceptron import build_perceptron, standardize_inputs
from ql_tracker.evaluation.propagation import ReferenceNetwork
from ql_tracker.network import load_network, save_network
from ql_tracker.settings import resolve_model_path

EXAMPLES, HELD_OUT, STEPS, BATCH = 100_000, 5000, 20_000, 500


def train_network() -> tuple[onnx.ModelProto, float]:
    """The network, and its root-mean-square error in pixels on held-out images."""
    torch.manual_seed(world.TRAINING_SEED)
    torch.set_num_threads(1)
    states = world.sample_visited_states(world.TRAINING_SEED, EXAMPLES + HELD_OUT)
    detect = ReferenceNetwork(
        load_network(resolve_model_path("paper_dense")), "pixel", (1, 1, 30, 30)
    )
    images = world.render_states(states, world.TRAINING_SEED)
    pixels = torch.tensor(np.array([detect(image[None, None]) for image in images]))
    states = torch.tensor(states).float()
    inputs, labels = ((values - values.mean(0)) / values.std(0) for values in (states, pixels))

    net = build_perceptron((6, 40, 60, 2), [nn.Tanh] * 2)
    adam = torch.optim.Adam(net.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, 1e-2, STEPS, cycle_momentum=False)
    for _ in trange(STEPS, desc="auxiliary", mininterval=5):
        batch = torch.randint(EXAMPLES, (BATCH,))
        adam.zero_grad()
        nn.functional.mse_loss(net(inputs[batch]), labels[batch]).backward()
        adam.step()
        schedule.step()

    net.requires_grad_(False)
    standardize_inputs(net[0], states)
    net[-1].weight.mul_(pixels.std(0)[:, None])
    net[-1].bias.mul_(pixels.std(0)).add_(pixels.mean(0))
    errors = net(states[EXAMPLES:]) - pixels[EXAMPLES:]
    return export_module(net, [6]), errors.square().sum(1).mean().sqrt().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="The ONNX file to write")
    out = parser.parse_args().out
    model, error = train_network()
    save_network(model, out)
    print(f"{out}: {error:.2f} px from the detector's answers on held-out images")
