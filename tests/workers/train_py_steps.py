"""Calls the parts of an exported train.py, and saves their results. Runs in PyTorch's venv: train_py_steps.py FOLDER"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch

folder = Path(sys.argv[1])
sys.path.insert(0, str(folder))
import model  # noqa: E402
import train  # noqa: E402

config = json.loads((folder / "config.json").read_bytes())
args, given = argparse.Namespace(**config["recipe"]), np.load("given.npz")
found = {f"new {name}": each.detach() for name, each in model.build(**config["architecture"]).named_parameters()}

net = model.load("start").train()
optimizer = train.build_optimizer(net, args.momentum, args.weight_decay, args.no_wd)
steps, results = given["images"].shape[1], []
for epoch, index in np.ndindex(args.epochs, steps):
    images, targets = (torch.from_numpy(given[name][epoch, index]) for name in ("images", "targets"))
    images, targets = train.mix_up(images, targets, args.alpha, [args.seed, 0, epoch, index])
    train.set_learning_rate(optimizer, train.learning_rate(args, epoch * steps + index, steps))
    results.append(train.train_step(net, optimizer, images, targets, args.epsilon, bfloat16=False))
model.save(net, "start/trained.safetensors")
found["results"] = torch.stack(results).reshape(args.epochs, steps, 2).mean(1)

_, (found["images"], found["labels"]), _ = train.read_dataset(args.data)
found["augmented"] = train.augment(found["images"][:1].expand(2000, -1, -1, -1), 2, True, np.random.default_rng(0))
found["framed"], _ = train.read_records([Path("framed.rec")])
np.savez("found.npz", **{name: each.numpy() for name, each in found.items()})
