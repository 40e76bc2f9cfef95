"""Opening a set, and which of its images a run validates on."""

import numpy as np
from support import photo, write_records

from resattn.data.dataset import open_dataset


def test_missing_data_names_the_command_to_run(refusal):
    assert "`python tools/im2rec.py data/cifar10 cifar10`" in refusal("train")


def test_a_lone_pair_holds_out_a_tenth_of_each_class():
    write_records("lone.rec", [photo(8, 8, seed) for seed in range(60)], [0] * 40 + [1] * 20)
    training, validation = open_dataset("lone.rec").for_training()
    assert np.bincount(training.labels).tolist() == [36, 18]
    assert np.bincount(validation.labels).tolist() == [4, 2]


def test_val_is_preferred_to_test():
    write_records("x_train.rec", [photo(seed=n) for n in range(6)], [0, 1, 2] * 2)
    write_records("x_test.rec", [photo()] * 2, [0, 1])
    write_records("x_val.rec", [photo()] * 3, [0, 1, 2])
    assert len(open_dataset("x").for_training()[1]) == 3
