"""`fit`, from images to a calibrated model. Every choice is made on the training images alone."""

import os
from pathlib import Path
from typing import Any

from resattn.autofit.candidates import candidates_on, candidates_on_rival, extract_maps
from resattn.autofit.comparison import Comparison
from resattn.autofit.final_run import FinalRun, FitResult
from resattn.autofit.fine_tuning import FineTuning
from resattn.autofit.fit_options import FitOptions
from resattn.autofit.fit_request import FitRequest
from resattn.autofit.frozen_backbone import FrozenBackbone, choose_backbone
from resattn.autofit.grouping import split_by_groups
from resattn.base.errors import DataError, EngineError
from resattn.base.messages import say
from resattn.config.parsing import configure
from resattn.config.train_config import Config
from resattn.data.inspection import inspect_records
from resattn.data.packing.pack import pack
from resattn.distributed.cluster import Cluster
from resattn.distributed.startup import open_cluster
from resattn.training.run_data import open_data


def run_fit(request: FitRequest) -> FitResult:
    if os.environ.get("DMLC_ROLE") == "worker":
        raise EngineError("fit is one process; start it without a launcher, or launch `train` with its config.yaml")
    with request.claim_folder() as given:
        config = configure(Config, None, given, {"pretrained": "auto"})
        with open_cluster(config) as cluster:
            return _fit(request, given, config, cluster)


def _fit(request: FitRequest, given: dict[str, Any], config: Config, cluster: Cluster) -> FitResult:
    # Pack, and check that every image decodes.
    if request.packing is not None:
        pack(config.data, request.source, **request.packing)
    _check(config)
    dataset = open_data(config, cluster)

    # Extract the features of a pretrained backbone, and the maps that an attention head reads.
    options = FitOptions(given, choose_backbone(dataset, cluster, given))
    backbone = FrozenBackbone(options.config(), dataset, cluster)
    say(f"Backbone: {backbone}", f"The net sees {backbone.field_of_view}; see --crop-mode")
    extract_maps(backbone, options)

    # Group related images, so that no split or fold parts them.
    images = split_by_groups(backbone, Path(config.save_dir))
    images.require_held_out(request.folds)

    # Compare heads out of fold. A budget also buys a second backbone, and then fine-tuning.
    candidates = candidates_on(backbone, images, options)
    if request.deadline:
        candidates += candidates_on_rival(backbone, images, options, request.deadline)
    comparison = Comparison(candidates, given.get("head"))
    say(*comparison.lines())
    fine_tuning = FineTuning(comparison.chosen, request.deadline, request.folds)

    # Calibrate, train on all the training images, and score.
    return FinalRun(comparison, fine_tuning, request.folds, request.unknown_fraction).train()


def _check(config: Config) -> None:
    findings = inspect_records(config.data, task="" if config.task == "auto" else config.task)
    if findings.faults:
        raise DataError(f"{findings.faults[0]}; `resattn check` lists all faults")
    say("Checked: every image decodes")
