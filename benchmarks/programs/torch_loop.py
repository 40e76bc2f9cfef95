"""Train or predict in PyTorch with channels_last, and print a line every so many steps, without end."""

import argparse
import itertools
import json
from collections.abc import Callable
from pathlib import Path

import torch
from model import build as build_attention_net
from PIL import Image
from torch import nn
from train import build_optimizer, set_learning_rate, train_step

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def training(net: nn.Module, args: argparse.Namespace) -> Callable[[], object]:
    """Fed from memory: Nesterov's SGD for our own nets, and AdamW for fine-tuning."""
    if args.architecture is not None:
        side, classes, optimizer = 32, 10, build_optimizer(net, momentum=0.9, weight_decay=1e-4, no_wd=False)
        set_learning_rate(optimizer, 1e-3)
    else:
        side, classes, optimizer = 224, 2, torch.optim.AdamW(net.parameters(), 1e-4, fused=True)
    images = torch.randn(args.batch, 3, side, side).to(DEVICE, memory_format=torch.channels_last)
    targets = torch.eye(classes, device=DEVICE)[torch.arange(args.batch) % 2]
    return lambda: train_step(net, optimizer, images, targets, epsilon=0, bfloat16=bool(args.bfloat16))


def predicting(net: nn.Module, args: argparse.Namespace) -> Callable[[], None]:
    """From files, through timm's own transform. Weights in bfloat16 save autocast's casts."""
    from timm import data

    dtype = torch.bfloat16 if args.bfloat16 else torch.float32
    net.eval().to(dtype)
    transform, files = data.create_transform(**data.resolve_model_data_config(net)), sorted(args.photos.glob("*/*"))

    @torch.no_grad()
    def step() -> None:
        images = torch.stack([transform(Image.open(file)) for file in files])
        net(images.to(DEVICE, dtype, memory_format=torch.channels_last)).softmax(1).cpu()

    return step


def build(args: argparse.Namespace) -> nn.Module:
    if args.architecture is not None:
        return build_attention_net(args.model, **args.architecture)
    import timm

    return timm.create_model(args.model, num_classes=1000 if args.photos else 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one of timm's, or with --architecture one of ours")
    parser.add_argument("--architecture", type=json.loads, help="the keywords for the exported `build`")
    parser.add_argument("--photos", type=Path, help="predict for these class folders at each step")
    for flag, default in ("--batch", 32), ("--period", 1), ("--bfloat16", 0), ("--compile", 0):
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    net = build(args).to(DEVICE, memory_format=torch.channels_last)
    if args.compile:
        net.compile()
    step = (predicting if args.photos else training)(net, args)
    for number in itertools.count(1):
        step()
        if number % args.period == 0:
            torch.zeros(1, device=DEVICE).item()  # waits for a GPU
            print(f"Step {number},", flush=True)
