"""Keller Jordan's airbench (arXiv 2404.00498) with Muon, on a CPU, at the size and length published for 94%.

Its last line has the test accuracies, and the CPU-seconds of training and scoring.
"""

import argparse
import itertools
import json
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS, EPOCHS, BATCH, SHIFT, SMOOTHING = (64, 256, 256), 8, 2000, 2, 0.2
PATCH, WHITENING_IMAGES, WHITENING_EPS, WHITENING_BIAS_EPOCHS = 2, 5000, 5e-4, 3
# The learning rates are for a loss that is summed over the batch, and the decay is not multiplied by them.
FILTER_RATE, BIAS_RATE, HEAD_RATE, DECAY = 0.24, 0.053, 0.67, 2e-6 * BATCH
MUON_MOMENTUM, SGD_MOMENTUM = 0.6, 0.85
NEWTON_SCHULZ, NEWTON_SCHULZ_ROUNDS = (3.4445, -4.7750, 2.0315), 3


def whitening(images: Tensor) -> nn.Conv2d:
    """Fixed filters: the patches' principal components at unit variance, with both signs."""
    patches = functional.unfold(images, PATCH).movedim(1, 0).flatten(1)
    variances, components = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
    filters = (components * (variances + WHITENING_EPS).rsqrt()).T.unflatten(1, (3, PATCH, PATCH))
    layer = nn.Conv2d(3, 2 * len(filters), PATCH)
    layer.weight.requires_grad_(False).copy_(torch.cat([filters, -filters]))
    return layer


def near_identity(inputs: int, outputs: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def activated(channels: int) -> list[nn.Module]:
    norm = nn.BatchNorm2d(channels, eps=1e-12, momentum=0.4)
    norm.weight.requires_grad_(False)
    return [norm, nn.GELU()]


class Net(nn.Module):
    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.first = whitening(images[:WHITENING_IMAGES])
        self.body = nn.Sequential(nn.GELU())
        for inputs, width in itertools.pairwise([self.first.out_channels, *WIDTHS]):
            self.body.extend([near_identity(inputs, width), nn.MaxPool2d(2), *activated(width)])
            self.body.extend([near_identity(width, width), *activated(width)])
        self.body.extend([nn.MaxPool2d(3), nn.Flatten()])
        self.head = nn.Linear(WIDTHS[-1], 10, bias=False)
        self.head.weight.data /= self.head.weight.data.std()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(self.first(images))) / self.head.in_features


def orthogonalised(matrix: Tensor) -> Tensor:
    """Move the singular values of a wide matrix towards one."""
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Optimizer:
    """Muon for the filters, which it also keeps at unit norm, and Nesterov's SGD for the biases and the head."""

    def __init__(self, net: Net, dtype: torch.dtype) -> None:
        self.net, self.dtype = net, dtype
        self.velocities = {each: torch.zeros_like(each) for each in net.body.parameters() if each.dim() == 4}
        biases = [layer.bias for layer in net.body if isinstance(layer, nn.BatchNorm2d)]
        groups = ([net.first.bias], BIAS_RATE), (biases, BIAS_RATE), ([net.head.weight], HEAD_RATE)
        settings = [{"params": each, "peak": lr, "weight_decay": DECAY / lr} for each, lr in groups]
        self.sgd = torch.optim.SGD(settings, momentum=SGD_MOMENTUM, nesterov=True, fused=True)

    @torch.no_grad()
    def step(self, left: float, left_for_whitening: float) -> None:
        """Each learning rate decays linearly, with the fraction of its schedule that is left."""
        for group, factor in zip(self.sgd.param_groups, (left_for_whitening, left, left), strict=True):
            group["lr"] = group["peak"] * factor
        self.sgd.step()
        for weight, velocity in self.velocities.items():
            torch.add(weight.grad, velocity, alpha=MUON_MOMENTUM, out=velocity)
            ahead = (weight.grad + MUON_MOMENTUM * velocity).flatten(1).to(self.dtype)
            weight /= weight.norm() / len(weight) ** 0.5
            weight -= FILTER_RATE * left * orthogonalised(ahead).view_as(weight)
        self.net.zero_grad()


def batches(images: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Shuffled and shifted, without end. Each image is mirrored in every other epoch."""
    side, phases = images.shape[-1], torch.randint(2, (len(images),))
    padded, span = functional.pad(images, [SHIFT] * 4, "reflect").movedim(1, -1).contiguous(), torch.arange(side)
    for epoch in itertools.count():
        for chosen in torch.randperm(len(images))[: len(images) // BATCH * BATCH].split(BATCH):
            rows, columns = torch.randint(2 * SHIFT + 1, (2, BATCH, 1)) + span
            columns = torch.where((phases[chosen, None] + epoch) % 2 == 1, columns.flip(1), columns)
            yield padded[chosen[:, None, None], rows[:, :, None], columns[:, None]].movedim(-1, 1), labels[chosen]


def load(path: str) -> list[tuple[Tensor, Tensor]]:
    """The training and the test set, standardised by the first."""
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    train, test = (arrays[split].movedim(-1, 1).float() for split in ("train", "test"))
    deviation, mean = torch.std_mean(train[:WHITENING_IMAGES], (0, 2, 3), keepdim=True)
    return [
        (images.sub_(mean).div_(deviation), arrays[f"{split}_labels"].long())
        for split, images in (("train", train), ("test", test))
    ]


def six_views(net: Net, images: Tensor) -> tuple[Tensor, Tensor]:
    """The plain logits, and their weighted sum with those of the mirror image and of two diagonal shifts of both."""
    padded = functional.pad(images, [1] * 4, "reflect")
    views = (images, 2), (padded[..., :-2, :-2], 1), (padded[..., 2:, 2:], 1)
    logits = [
        weight * net(side.contiguous(memory_format=torch.channels_last)).float()
        for view, weight in views
        for side in (view, view.flip(3))
    ]
    return logits[0], torch.stack(logits).sum(0)


def main(args: argparse.Namespace) -> None:
    torch.manual_seed(args.seed)
    training, (test_images, test_labels) = load(args.arrays)
    net = Net(training[0]).to(memory_format=torch.channels_last)
    optimizer = Optimizer(net, torch.bfloat16 if args.bfloat16 else torch.float32)
    network, stream = torch.compile(net) if args.compile else net, batches(*training)

    def differentiate(images: Tensor, labels: Tensor) -> None:
        with torch.autocast("cpu", torch.bfloat16, bool(args.bfloat16)):
            logits = network(images)
        functional.cross_entropy(logits.float(), labels, label_smoothing=SMOOTHING, reduction="sum").backward()

    # Compiling is paid once for many runs, so it happens here, off the clock, for both of the net's graphs.
    for learns in (False, True) if args.compile else ():
        net.first.bias.requires_grad_(learns)
        differentiate(*next(batches(*training)))
        net.zero_grad()

    began, per_epoch = time.process_time(), len(training[0]) // BATCH
    for step in range(EPOCHS * per_epoch):
        epochs = step / per_epoch
        net.first.bias.requires_grad_(epochs < WHITENING_BIAS_EPOCHS)
        differentiate(*next(stream))
        optimizer.step(1 - epochs / EPOCHS, max(0, 1 - epochs / WHITENING_BIAS_EPOCHS))
        print(f"Step {step + 1},", flush=True)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, bool(args.bfloat16)):
        scored = [six_views(net.eval(), images) for images in test_images.split(100)]
    plain, with_tta = (
        (torch.cat(each).argmax(1) == test_labels).float().mean().item() for each in zip(*scored, strict=True)
    )
    print(json.dumps({"accuracy": plain, "accuracy_with_tta": with_tta, "cpu_seconds": time.process_time() - began}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arrays", help="a .npz of train and test, as uint8 in NHWC, with train_labels and test_labels")
    parser.add_argument("--seed", type=int, default=0)
    for switch in "--bfloat16", "--compile":
        parser.add_argument(switch, type=int, choices=(0, 1), default=0)
    main(parser.parse_args())
