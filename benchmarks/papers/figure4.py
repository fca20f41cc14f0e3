"""Fig. 4: a state's uncertainty through the image-prediction network and on into the detector."""

import time
from pathlib import Path

import numpy as np
import onnx
import torch
from matplotlib.figure import Figure
from scipy import stats
from torch import nn
from tqdm import trange

from benchmarks.export import export_module
from benchmarks.markdown import format_table
from benchmarks.papers import world
from benchmarks.perceptron import build_perceptron, standardize_inputs
from ql_tracker.evaluation.propagation import ReferenceNetwork
from ql_tracker.gaussian import Array
from ql_tracker.network import FactorNoise, Propagator, compile_network, load_network
from ql_tracker.network.tracing import extract_output_graph
from ql_tracker.settings import resolve_model_path
from ql_tracker.visualization.propagation_plots import COLORS

DISTRIBUTIONS = 51
SCALES = np.array([1, 1, 1, 1, 0.4, 0.4])
COMPARED_METHODS = ("jacobian", "sl")
BATCH = 256


def train_network(examples: int, steps: int) -> nn.Sequential:
    """The 6-7200-2700-900 network, by Adam and then by least squares for its last layer."""
    torch.manual_seed(world.TRAINING_SEED)
    states = world.sample_visited_states(world.TRAINING_SEED, examples)
    images = torch.tensor(world.render_states(states, world.TRAINING_SEED, noisy=False)).flatten(1)
    states = torch.tensor(states).float()
    inputs = (states - states.mean(0)) / states.std(0)
    net = build_perceptron((6, 7200, 2700, 900), [nn.Tanh] * 2)
    # A short training must start from units as sharp as the image's detail; velocity only blurs.
    net[0].weight.data = torch.randn(7200, 6) * torch.tensor([2, 2, 1, 1, 0.1, 0.1])
    net[0].bias.data = 3 * torch.randn(7200)
    adam = torch.optim.Adam(net.parameters(), 2e-4, betas=(0.9, 0.99), fused=True)
    for _ in trange(steps, desc="image prediction", mininterval=5):
        batch = torch.randint(examples, (BATCH,))
        adam.zero_grad()
        nn.functional.mse_loss(net(inputs[batch]), images[batch]).backward()
        adam.step()

    net.requires_grad_(False)
    features = torch.cat([net[:-1](part) for part in inputs.split(1000)])
    center = features.mean(0)
    features -= center
    gram = (features.T @ features).double() + 1e-4 * examples * torch.eye(2700)
    net[-1].weight.copy_(torch.linalg.solve(gram, (features.T @ images).double()).T)
    net[-1].bias.copy_(images.mean(0) - net[-1].weight @ center)
    standardize_inputs(net[0], states)
    return net


def compose_networks(net: nn.Module, detector: onnx.ModelProto) -> onnx.ModelProto:
    """From a state to the detector's pixel."""
    model = export_module(nn.Sequential(net, nn.Unflatten(1, (1, 30, 30))), [6])
    second = onnx.compose.add_prefix_graph(detector.graph, "detector/")
    model.graph.node.append(onnx.helper.make_node("Identity", ["y"], [second.input[0].name]))
    model.graph.node.extend(second.node)
    model.graph.initializer.extend(second.initializer)
    model.graph.output[0].CopyFrom(second.output[0])
    return model


def standardize_pixels(pixels: Array) -> Array:
    return (pixels - pixels.mean(0)) / pixels.std(0)


def draw_figure(path: Path, quick: bool) -> str:
    start, (examples, steps, count) = (
        time.process_time(),
        (12_000, 40, 150) if quick else (50_000, 520, 2500),
    )
    net = train_network(examples, steps)
    minutes = (time.process_time() - start) / 60
    detector = extract_output_graph(load_network(resolve_model_path("paper_dense")), "pixel")
    model, detect = (
        compose_networks(net, detector),
        ReferenceNetwork(detector, shape=(1, 1, 30, 30)),
    )
    options = {"noise": FactorNoise(6), "cross_covariance": True}
    methods = {
        name: Propagator(compile_network(model, name, **options)) for name in COMPARED_METHODS
    }

    rng, centers, results, examples_drawn = (
        np.random.default_rng(1),
        world.sample_visited_states(1, DISTRIBUTIONS, 50),
        [],
        [],
    )
    for number, center in enumerate(centers):
        # Eq. 48, less the two rows of the target's velocity, which no image shows.
        root = SCALES[:, None] * (rng.standard_normal((6, 8)) + np.eye(6, 8) / 2)
        factor = np.linalg.cholesky(root @ root.T)
        deviations = rng.standard_normal((count, 6)) @ factor.T
        pixels = np.array(
            [
                detect(image[None, None])
                for image in world.render_states(center + deviations, number)
            ]
        )
        metrics, predictions = [], {}
        for name, propagate in methods.items():
            mean, _, cross = propagate(center, input_factor=factor)
            predictions[name] = standardize_pixels(
                deviations @ np.linalg.solve(factor @ factor.T, cross)
            )
            correlation = (predictions[name] * standardize_pixels(pixels)).mean()
            metrics.append([correlation, np.linalg.norm(mean - pixels.mean(0))])
        results.append(metrics)
        examples_drawn.append((standardize_pixels(pixels), predictions))

    results = np.array(results)
    held = world.sample_visited_states(2, 500)
    truth = world.render_states(held, 2, noisy=False)
    predicted = net(torch.tensor(held).float()).numpy().reshape(truth.shape)
    typical = np.argsort(results[:, 1, 0] - results[:, 0, 0])[DISTRIBUTIONS // 2]
    plot_results(
        path,
        [truth[0], world.render_states(held[:1], 2)[0], predicted[0]],
        *examples_drawn[typical],
        results,
    )

    rows = []
    for name, (plain, stochastic), sign in zip(
        ("Correlation with the true deviations", "Error of the expected pixel (px)"),
        results.transpose(2, 1, 0),
        (1, -1),
        strict=True,
    ):
        gain, test = sign * (stochastic - plain), stats.ttest_rel(sign * stochastic, sign * plain)
        figures = (
            f"{gain.mean():.3f} ± {gain.std(ddof=1):.3f}",
            f"{test.statistic:.2f}",
            f"{test.pvalue:.0e}",
        )
        rows.append([name, f"{plain.mean():.3f}", f"{stochastic.mean():.3f}", *figures])
    explained = 1 - np.square(predicted - truth).mean() / truth.var(0).mean()
    return (
        f"{format_table(['', 'Jacobian', 'SL', 'Gain by SL', 't(50)', 'p'], rows)}\n\n"
        f"{count} images a distribution. Training took {minutes:.1f} min "
        f"({steps} steps of {BATCH}, {examples} images); "
        f"the network explains {explained:.0%} of the variance of new images."
    )


def plot_results(
    path: Path, images: list[Array], truth: Array, predictions: dict, results: Array
) -> None:
    figure = Figure(figsize=(11, 7.2), layout="constrained")
    above, (example, *paired) = figure.subplots(2, 3)
    titles = "Before noise", "The camera's image", "The network's prediction"
    for axes, image, title in zip(above, images, titles, strict=True):
        axes.imshow(image, cmap="gray", vmin=-1.5, vmax=1.5)
        axes.set(title=title, xticks=[], yticks=[])
    for name, deviations in predictions.items():
        example.plot(
            truth[:500].ravel(), deviations[:500].ravel(), ".", ms=2, c=COLORS[name], label=name
        )
    example.set(
        title="The median distribution", xlabel="true deviation (z)", ylabel="predicted (z)"
    )
    example.legend(markerscale=4)
    titles = "Correlation, each distribution", "Error of the expected pixel (px)"
    for axes, pairs, title in zip(paired, results.transpose(2, 1, 0), titles, strict=True):
        axes.plot(*pairs, "o", ms=4, color=COLORS["sl"])
        axes.axline((pairs.mean(), pairs.mean()), slope=1, color="grey", linewidth=0.8)
        axes.set(title=title, xlabel="Jacobian", ylabel="SL")
    figure.savefig(path, dpi=100)
