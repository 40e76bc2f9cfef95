"""Train the net of model.py from scratch on small images in RecordIO files, with resattn's CIFAR recipe.

    python train.py --data data/cifar10 --seed 1
    torchrun --nproc-per-node 8 train.py --data data/cifar10 --seed 1
    python train.py --resume runs/NAME

The defaults are the `recipe` in config.json. --save-dir gets the best epoch's weights, for `model.load(FOLDER)`
and `resattn train --init-from FOLDER`. The shuffling, augmentation and mix-up depend only on the seed, rank and epoch.
"""

import argparse
import io
import json
import math
import os
import struct
import sys
import time
from pathlib import Path
from typing import Any

import model
import numpy as np
import torch
import torch.distributed.nn  # if loaded later, it keeps the process group's threads alive, which can abort the exit
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, distributed, nn
from torch.nn import functional

RANK, WORKERS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
DEVICE = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
MAGIC = struct.pack("<I", 0xCED7230A)
CIFAR_MEANS = np.array([[125.3, 123.0, 113.9], [129.3, 124.1, 112.4]])  # CIFAR-10's and CIFAR-100's, in RGB
GREY = 128
FLAGS: dict[str, tuple[type, str]] = {
    "data": (str, "the path prefix of the packed records"),
    "epochs": (int, "the number of epochs; the default warm-up keeps its fraction of them"),
    "batch_size": (int, "the batch size per worker"),
    "seed": (int, "seeds the initial weights, shuffling, augmentation and mix-up"),
    "lr": (float, "the learning rate after the warm-up"),
    "base_batch": (int, "multiply --lr by the global batch size divided by this number; 0 for no scaling"),
    "warmup_epochs": (float, "epochs of linear warm-up, starting at 1%% of the learning rate"),
    "min_lr": (float, "the final learning rate of the cosine"),
    "momentum": (float, "Nesterov momentum"),
    "weight_decay": (float, "an L2 penalty"),
    "no_wd": (int, "1 for no weight decay on BatchNorm and biases"),
    "shift": (int, "the grey padding in pixels before the random crop"),
    "mirror": (int, "1 for a random horizontal flip"),
    "mix_up": (int, "1 blends each batch and its targets with the same batch reversed"),
    "alpha": (float, "mix-up draws lambda from Beta(alpha, alpha)"),
    "mix_share": (float, "mix-up stops after this fraction of the epochs"),
    "epsilon": (float, "label smoothing: the true class gets 1 - epsilon, the others share the rest"),
    "num_layers": (int, "the depth"),
    "width": (float, "multiplies all channels"),
    "masks": (int, "0 leaves the trunks alone, for comparison"),
    "bfloat16": (int, "1 for mixed precision"),
    "compile": (int, "1 for torch.compile, with CUDA graphs on a GPU"),
    "log_dir": (str, "the folder for the log, which rank 0 writes"),
}
ALIASES = {"batch_size": ["-b"], "weight_decay": ["--wd"]}
MAY_CHANGE = ("data", "bfloat16", "compile")  # when a run is resumed


def parse_options() -> tuple[argparse.Namespace, dict[str, Any]]:
    """The options, and the config.json that gave their defaults: the export's, or that of the run to resume."""
    config = json.loads((model.FOLDER / "config.json").read_bytes())
    on_gpu = int(DEVICE != "cpu")
    defaults = {"bfloat16": on_gpu, "compile": on_gpu, "log_dir": "logs"} | config["architecture"] | config["recipe"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in filter(defaults.__contains__, FLAGS):
        kind, text = FLAGS[name]
        flags = f"--{name.replace('_', '-')}", *ALIASES.get(name, [])
        parser.add_argument(*flags, type=kind, default=argparse.SUPPRESS, help=f"{text} [{defaults[name]}]")
    parser.add_argument("--save-dir", type=Path, help="the folder for the weights [runs/<log name>]")
    parser.add_argument("--resume", nargs="?", const=True, help="resume this run, or that in --save-dir, as it began")
    given = vars(parser.parse_args())
    if given["resume"]:
        given["save_dir"] = given["save_dir"] if given["resume"] is True else Path(given["resume"])
        if not (given["save_dir"] and (given["save_dir"] / "checkpoint.safetensors").exists()):
            raise ValueError("--resume needs the folder of a run that has finished an epoch")
        config = json.loads((given["save_dir"] / "config.json").read_bytes())
        defaults = config["recipe"]
        for name, value in (given | {"workers": WORKERS}).items():
            if name not in MAY_CHANGE and value != defaults.get(name, value):
                raise ValueError(f"{given['save_dir']}: this run has {name}={defaults[name]}; resume it with that")
    elif "epochs" in given:
        defaults["warmup_epochs"] *= given["epochs"] / defaults["epochs"]
    args = argparse.Namespace(**defaults | given)
    if not args.mix_up and given.keys() & {"alpha", "mix_share"}:
        raise ValueError("--alpha and --mix-share have no effect without --mix-up 1")
    if min(args.epochs, args.batch_size) < 1 or getattr(args, "num_layers", 56) not in model.DEPTHS:
        raise ValueError(f"--epochs and --batch-size must be positive, and --num-layers one of {list(model.DEPTHS)}")
    return args, config


def read_records(paths: list[Path]) -> tuple[Tensor, Tensor]:
    """All images as uint8 [count, height, width, 3], and their classes, on the device."""
    images, labels = [], []
    for path in paths:
        content = path.read_bytes()
        for offset in map(int, path.with_suffix(".idx").read_text().split()[1::2]):
            pieces, kind = [], 1
            while kind in (1, 2):  # a record is split into frames wherever it contains the magic word
                kind, length = divmod(int.from_bytes(content[offset + 4 : offset + 8], "little"), 1 << 29)
                if content[offset : offset + 4] != MAGIC or offset + 8 + length > len(content):
                    raise ValueError(f"{path}: damaged at byte {offset}; copy or pack it again")
                pieces.append(content[offset + 8 : offset + 8 + length])
                offset += 8 + length + -length % 4
            payload = MAGIC.join(pieces)
            more_labels, label = struct.unpack_from("<If", payload)
            if more_labels or label < 0 or label % 1:
                raise ValueError(f"{path}: train.py needs one class number for each image")
            images.append(np.array(Image.open(io.BytesIO(payload[24:])).convert("RGB")))
            labels.append(int(label))
            if images[-1].shape != images[0].shape or min(images[-1].shape[:2]) > 64:
                raise ValueError(f"{path}: train.py needs images of one size, at most 64 pixels on the shorter side")
    return torch.from_numpy(np.stack(images)).to(DEVICE), torch.tensor(labels, device=DEVICE)


def read_dataset(prefix: str) -> tuple[dict[str, Any], tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The manifest, which records from other tools lack, and the training and validation splits."""
    manifest = json.loads(path.read_bytes()) if (path := Path(f"{prefix}.json")).exists() else {}
    if manifest.get("task", "classification") != "classification":
        raise ValueError(f"{path}: the set was packed for {manifest['task']}, and train.py only classifies")
    files = {name: [f"_{name}.rec"] for name in ("train", "val", "test") if Path(f"{prefix}_{name}.rec").exists()}
    files = {name: split["files"] for name, split in manifest["splits"].items()} if manifest else files
    if "train" not in files:
        raise ValueError(f"{prefix}_train.rec: no such file; --data takes the start of the records' names")
    if len(files) < 2:
        raise ValueError(f"{prefix}: it has no val or test split; pack it with `resattn im2rec --val-fraction`")
    endings = files["train"], files.get("val") or files["test"]
    train, val = (read_records([Path(prefix + ending) for ending in each]) for each in endings)
    if not manifest:
        if np.abs(train[0].float().mean((0, 1, 2)).cpu().numpy()[::-1] - CIFAR_MEANS).max(1).min() < 5:
            train, val = ((images.flip(3), labels) for images, labels in (train, val))  # the 2019 converter's BGR
        pixels = train[0].flatten(0, 2).float()
        manifest = {"mean": pixels.mean(0).tolist(), "std": pixels.std(0).tolist()}
        manifest["classes"] = [str(number) for number in range(int(max(train[1].max(), val[1].max())) + 1)]
    return manifest, train, val


def augment(images: Tensor, shift: int, mirror: bool, random: np.random.Generator) -> Tensor:
    """Pad with grey, crop at a random place, and mirror half of the images."""
    count, height, width, _ = images.shape
    padded = functional.pad(images, (0, 0, shift, shift, shift, shift), value=GREY)
    tops, lefts = torch.from_numpy(random.integers(0, 2 * shift + 1, (2, count, 1))).to(DEVICE)
    rows, columns = tops + torch.arange(height, device=DEVICE), lefts + torch.arange(width, device=DEVICE)
    if mirror:
        columns = torch.where(torch.from_numpy(random.random((count, 1)) < 0.5).to(DEVICE), columns.flip(1), columns)
    return padded[torch.arange(count, device=DEVICE)[:, None, None], rows[:, :, None], columns[:, None, :]]


def mix_up(images: Tensor, targets: Tensor, alpha: float, key: list[int]) -> tuple[Tensor, Tensor]:
    lam = float(np.random.default_rng(key).beta(alpha, alpha))
    return torch.lerp(images.flip(0), images, lam), torch.lerp(targets.flip(0), targets, lam)


def learning_rate(args: argparse.Namespace, step: int, steps_per_epoch: int) -> float:
    """GluonCV's linear warm-up and cosine, each of which reaches its target at its last step."""
    peak = args.lr * args.batch_size * WORKERS / args.base_batch if args.base_batch else args.lr
    total = args.epochs * steps_per_epoch
    warmup = min(round(args.warmup_epochs * steps_per_epoch), total - 1)
    if step < warmup:
        return peak * (0.01 + 0.99 * step / (warmup - 1)) if warmup > 1 else peak
    done = (step - warmup) / (total - warmup - 1) if total - warmup > 1 else 1
    return args.min_lr + (peak - args.min_lr) * (1 + math.cos(math.pi * done)) / 2


def build_optimizer(net: nn.Module, momentum: float, weight_decay: float, no_wd: bool) -> torch.optim.SGD:
    trained = [each for each in net.parameters() if each.requires_grad]
    vectors = {"params": [each for each in trained if each.ndim == 1], "weight_decay": 0 if no_wd else weight_decay}
    groups = [{"params": [each for each in trained if each.ndim > 1]}, vectors]
    return torch.optim.SGD(groups, 1.0, momentum, weight_decay=weight_decay, nesterov=momentum > 0, fused=True)


def set_learning_rate(optimizer: torch.optim.SGD, lr: float) -> None:
    """MXNet's momentum sums past steps, and PyTorch's past gradients. Rescaling it makes the two the same."""
    lr = max(lr, 1e-12)  # the rescaling divides by it
    if buffers := [state["momentum_buffer"] for state in optimizer.state.values()]:
        torch._foreach_mul_(buffers, optimizer.param_groups[0]["lr"] / lr)
    for group in optimizer.param_groups:
        group["lr"] = lr


def train_step(
    net: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor, targets: Tensor, epsilon: float, bfloat16: bool
) -> Tensor:
    """Returns the batch's accuracy and loss, on the device. Targets are probabilities."""
    optimizer.zero_grad()
    with torch.autocast(images.device.type, torch.bfloat16, bfloat16):
        logits = net(images).float()
    classes = targets.shape[1]  # PyTorch's smoothing gives the true class a share too
    loss = functional.cross_entropy(logits, targets, label_smoothing=epsilon * classes / (classes - 1))
    loss.backward()
    optimizer.step()
    return torch.stack([targets.gather(1, logits.argmax(1, keepdim=True)).mean(), loss.detach()])


@torch.no_grad()
def validate(net: nn.Module, images: Tensor, labels: Tensor) -> tuple[float, float]:
    """The accuracy and loss, in float32."""
    logits = torch.cat([net.eval()(batch) for batch in images.split(1000)])
    net.train()
    return int((logits.argmax(1) == labels).sum()) / len(labels), functional.cross_entropy(logits, labels).item()


def save_checkpoint(folder: Path, net: nn.Module, optimizer: torch.optim.SGD, progress: dict[str, Any]) -> None:
    tensors = {f"net.{name}": tensor for name, tensor in net.state_dict().items()}
    tensors |= {str(number): state["momentum_buffer"] for number, state in optimizer.state_dict()["state"].items()}
    contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(contiguous, folder / "checkpoint.part", {"progress": json.dumps(progress)})
    os.replace(folder / "checkpoint.part", folder / "checkpoint.safetensors")


def load_checkpoint(folder: Path, net: nn.Module, optimizer: torch.optim.SGD) -> dict[str, Any]:
    tensors = load_file(folder / "checkpoint.safetensors")
    progress = json.loads(safe_open(folder / "checkpoint.safetensors", "pt").metadata()["progress"])
    net.load_state_dict({name: tensors[f"net.{name}"] for name in net.state_dict()})
    set_learning_rate(optimizer, progress["lr"])
    for number, each in enumerate(each for group in optimizer.param_groups for each in group["params"]):
        if str(number) in tensors:  # the fused step needs a buffer with its parameter's strides
            optimizer.state[each]["momentum_buffer"] = torch.empty_like(each).copy_(tensors[str(number)])
    return progress


def start_run(args: argparse.Namespace, config: dict[str, Any]) -> str:
    """Create a new log and the run's folder, and return the log's path."""
    net_name = f"{args.model}{getattr(args, 'num_layers', '')}"
    stem = f"{Path(args.data).name}_{net_name}_{'MixUP' if args.mix_up else 'Vanilla'}_{time.strftime('%Y%m%d%H%M%S')}"
    stem += f"_torch{os.getpid()}"  # runs may start at once
    args.save_dir = args.save_dir or Path("runs", stem)
    if args.save_dir.exists() and any(args.save_dir.iterdir()):
        raise ValueError(f"{args.save_dir}: this folder is not empty; add --resume, or choose another --save-dir")
    for folder in args.save_dir, Path(args.log_dir):
        folder.mkdir(parents=True, exist_ok=True)
    (args.save_dir / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    (args.save_dir / "model.py").write_bytes(Path(model.__file__).read_bytes())
    path = str(Path(args.log_dir, f"{stem}.log").absolute())
    options = {"seed": args.seed} | config["recipe"]  # by this first word, `resattn curves` knows our train metric
    log(path, "Options: " + " ".join(f"{name}={value}" for name, value in options.items()))
    log(path, f"Batch size: {args.batch_size * WORKERS} Num GPU: {WORKERS}")
    return path


def log(path: str, line: str) -> None:
    print(line, flush=True)
    with open(path, "a") as file:
        print(line, file=file)


def main() -> None:
    args, config = parse_options()
    manifest, (train_images, train_labels), (val_images, val_labels) = read_dataset(args.data)
    classes, steps_per_epoch = manifest["classes"], len(train_labels) // (args.batch_size * WORKERS)
    if not steps_per_epoch:
        raise ValueError(f"--batch-size {args.batch_size} is more than a worker's share of {args.data}")
    view = {"size": list(train_images.shape[1:3]), "crop_ratio": 1.0, "crop_mode": "center", "interpolation": "bicubic"}
    view |= {"mean": args.mean or manifest["mean"], "std": args.std or [max(each, 1.0) for each in manifest["std"]]}
    mean, std = (torch.tensor(view[name], device=DEVICE) for name in ("mean", "std"))
    data = {"classes": classes, "view": view, "training_sum": int(train_images.sum() + train_labels.sum())}
    if args.resume and any(config[name] != value for name, value in data.items()):
        raise ValueError(f"{args.data}: these are not the images that {args.save_dir} was trained on")
    args.outputs = len(classes)
    config |= data | {
        "architecture": {name: getattr(args, name) for name in [*config["architecture"], "outputs"]},
        "objective": {"kind": "classes", "loss": "cross-entropy", "temperature": 1.0},
        "storage": manifest.get("storage", {"resize": 0, "shrink": 0, "center_crop": False}),
        "recipe": {k: v for k, v in vars(args).items() if k not in ("save_dir", "resume")} | {"workers": WORKERS},
    }

    def normalise(images: Tensor) -> Tensor:
        return ((images - mean) / std).permute(0, 3, 1, 2)  # a view with the strides of channels_last

    torch.manual_seed(args.seed)
    net = model.build(**config["architecture"]).to(DEVICE, memory_format=torch.channels_last)
    optimizer = build_optimizer(net, args.momentum, args.weight_decay, args.no_wd)
    if args.resume:
        progress = load_checkpoint(args.save_dir, net, optimizer)
    else:
        progress = {"epoch": 0, "best": -1.0, "log": start_run(args, config) if RANK == 0 else ""}
    # As in resattn, each worker normalises by its own batch.
    network = nn.parallel.DistributedDataParallel(net, broadcast_buffers=False) if WORKERS > 1 else net
    if args.compile:
        network = torch.compile(network, mode="reduce-overhead")
    train_targets, val_images = functional.one_hot(train_labels, len(classes)).float(), normalise(val_images)

    for epoch in range(progress["epoch"], args.epochs):
        start, totals = time.perf_counter(), torch.zeros(2, device=DEVICE)
        order = np.random.default_rng([args.seed, epoch]).permutation(len(train_labels))
        own = torch.from_numpy(order[RANK::WORKERS][: steps_per_epoch * args.batch_size].copy()).to(DEVICE)
        random = np.random.default_rng(np.random.SeedSequence(args.seed, spawn_key=(RANK, epoch)))
        augmented = augment(train_images[own], args.shift, args.mirror, random)
        batches = zip(augmented.split(args.batch_size), train_targets[own].split(args.batch_size), strict=True)
        for index, (images, targets) in enumerate(batches):
            images = normalise(images)
            if args.mix_up and epoch < round(args.mix_share * args.epochs, 6):
                images, targets = mix_up(images, targets, args.alpha, [args.seed, RANK, epoch, index])
            lr = learning_rate(args, epoch * steps_per_epoch + index, steps_per_epoch)
            set_learning_rate(optimizer, lr)
            totals += train_step(network, optimizer, images, targets, args.epsilon, bool(args.bfloat16))
        if WORKERS > 1:
            distributed.all_reduce(totals)
        train_metric, train_loss = (totals / (steps_per_epoch * WORKERS)).tolist()
        if not math.isfinite(train_loss):
            raise ValueError(f"the loss turned NaN or infinite in epoch {epoch}; try a lower --lr")
        if RANK > 0:
            continue
        speed = len(own) * WORKERS / (time.perf_counter() - start)
        accuracy, val_loss = validate(net, val_images, val_labels)
        log(
            progress["log"],
            f"[Epoch {epoch}] train metric: {train_metric:.6f}, train loss: {train_loss:.6f} | "
            f"val accuracy: {accuracy:.6f}, val loss: {val_loss:.6f}, speed: {speed:.2f} samples/s | "
            f"learning rate: {lr:.8f},  time: {time.perf_counter() - start:.1f}",
        )
        if accuracy > progress["best"]:
            model.save(net, args.save_dir / "model.part")
            os.replace(args.save_dir / "model.part", args.save_dir / "model.safetensors")
        progress |= {"epoch": epoch + 1, "best": max(accuracy, progress["best"]), "lr": lr}
        save_checkpoint(args.save_dir, net, optimizer, progress)
    if RANK == 0:
        log(progress["log"], f"Finish training. Max accuracy: {progress['best']:.6f}.")
        print(f"Log: {progress['log']}\nWeights: {args.save_dir}")


if __name__ == "__main__":
    if DEVICE != "cpu":
        torch.cuda.set_device(DEVICE)
        torch.backends.cudnn.benchmark = True
    if WORKERS > 1:
        distributed.init_process_group("gloo" if DEVICE == "cpu" else "nccl")
    try:
        main()
    except (ValueError, OSError) as error:
        sys.exit(f"train.py: {error}")
    if WORKERS > 1:
        distributed.barrier()
        distributed.destroy_process_group()
