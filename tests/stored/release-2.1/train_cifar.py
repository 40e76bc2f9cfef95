"""Train a Residual Attention Network: `bpslaunch python train_cifar.py --mix-up 1`. See --help.

`resattn train` runs this same file. To change the recipe, edit a copy: it runs wherever resattn is installed.
"""

from functools import partial

from resattn.script import importing_mxnet, run_script

with importing_mxnet(__name__):  # MXNet reads its threads and CUDA libraries from the environment on import
    from resattn.config.train_config import Config
    from resattn.data.dataset import Dataset
    from resattn.distillation import with_teacher
    from resattn.distributed.cluster import Cluster
    from resattn.distributed.startup import open_cluster
    from resattn.loop.run import Result, Run
    from resattn.loop.task import Task
    from resattn.optim.lr_scheduler import LRSequential, decay, peak_lr, warmup
    from resattn.optim.updater import Updater
    from resattn.training.build import build_augmentation, build_metrics, build_net, describe_run, freeze_backbone
    from resattn.training.initial_weights import set_initial_weights
    from resattn.training.loaders import make_loader, validation_batches
    from resattn.training.loss import TrainingLoss, build_loss
    from resattn.training.mixup import build_mixup
    from resattn.training.probe_run import train_probe
    from resattn.training.resolve import resolve
    from resattn.training.run_data import open_data
    from resattn.training.train_batches import build_train_batches


def main(config: Config) -> Result:
    with open_cluster(config) as cluster:  # BytePS under bpslaunch, otherwise this process alone
        return train(config, open_data(config, cluster), cluster)


def train(config: Config, dataset: Dataset, cluster: Cluster, resume_command: str = "") -> Result:
    # The one place where an "auto" becomes a value. `spec` is the model's architecture, transform and kind of target.
    config, spec = resolve(config, dataset, cluster)
    _, val_split = dataset.for_training()

    # DALI reads this worker's shard of the RecordIO file, then decodes, pastes, crops, mirrors and normalises.
    loader = make_loader(dataset, config.batch_size, cluster, spec.transform, config.workers, config.seed)
    mixup = build_mixup(config, cluster.rank)  # blends each batch, and its targets, with its own reverse
    train_data = build_train_batches(config, loader, dataset, spec.objective, build_augmentation(config), mixup)
    if config.teacher:
        train_data = with_teacher(train_data, config, dataset, cluster)

    net = build_net(config, spec, cluster.device)
    task = Task(
        name=f"{dataset.prefix.name}_{spec.architecture.name}_{'MixUP' if config.mix_up else 'Vanilla'}",
        net=net,
        loss=build_loss(config, spec.objective, train_data.split, cluster, label_smoothing=config.epsilon),
        val_loss=TrainingLoss(spec.objective, cluster),
        metrics=build_metrics(config, spec.objective),
        train_batches=train_data,
        val_batches=partial(validation_batches, loader, val_split, spec.objective.targets),
        batches_per_epoch=len(train_data),
        batch_size=config.batch_size,
    )
    info = describe_run(config, spec, dataset, net, train_data, resume_command)  # what the checkpoints record
    if config.freeze_backbone:
        freeze_backbone(net)
    initialize = partial(set_initial_weights, net, config, spec, train_data, cluster)  # --pretrained, --init-from
    if config.probe and not config.takes_steps:
        return train_probe(task, config, cluster, info, initialize, spec, loader, val_split)

    with Run(task, config, cluster, info) as run:  # rank 0 owns the folder, the log and the checkpoints
        network = run.hybridize(config.fused, bool(config.bfloat16))  # the compiled net, on the same weights
        run.broadcast_weights(initialize)
        updater = Updater(net, config, cluster)  # the optimizer, behind BytePS's DistributedTrainer
        progress = run.restore(updater)  # step 0, unless --resume finds a checkpoint

        mixup.stop_after(progress)  # the last tenth of the run is not mixed; see --mix-share
        lr = peak_lr(config, config.batch_size, cluster.size)
        schedule = LRSequential([warmup(config, lr, progress), decay(config, lr, progress)])  # cosine by default
        return run.train(network, updater, schedule)  # the loop: resattn/loop/training_loop.py


if __name__ == "__main__":
    run_script(main)
