from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from PIL import Image
from support import encoded, photo, write_records

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
from resattn.data.images import Storage, prepare
from resattn.data.loader import DaliLoader
from resattn.data.pipeline import Augmentation, EvalTransform
from resattn.data.preprocessor import Preprocessor
from resattn.data.sampling import class_weights, is_clustered

RAW = EvalTransform((12, 12), (0, 0, 0), (1, 1, 1))
LOADER = DaliLoader(RAW, 4, mx.cpu(), threads=1)
IMAGE = np.random.default_rng(0).integers(0, 128, (12, 12, 3), np.uint8)


def split_of(images, labels):
    write_records("x_train.rec", images, labels)
    return open_dataset("x").split("train")


def numbered(count, labels=None):
    """Image n is filled with n."""
    labels = np.arange(count) % 3 if labels is None else labels
    return split_of([np.full((12, 12, 3), n, np.uint8) for n in range(count)], labels)


def pixels(batches):
    return np.concatenate([images.asnumpy().transpose(0, 2, 3, 1) for images, _ in batches])


def numbers(batches):
    return [round(n) for images, _ in batches for n in images.asnumpy()[:, 0, 6, 6].tolist()]


def variants(augmentation, loader=LOADER, count=64, epoch=0):
    return pixels(loader.training(split_of([IMAGE] * count, [0] * count), augmentation, epoch))


@pytest.mark.parametrize(("count", "size"), [(23, 1), (23, 2), (23, 5), (8, 2), (2, 3)])
def test_validation_counts_every_image_once_when_shards_are_uneven(count, size):
    split = numbered(count)
    seen = [list(replace(LOADER, rank=rank, size=size).validation(split)) for rank in range(size)]
    assert [n for batches in seen for n in numbers(batches)] == list(range(count))
    assert [label for batches in seen for _, labels in batches for label in labels] == split.labels.tolist()


def test_validation_is_normalised_and_never_augmented():
    loader = replace(LOADER, transform=replace(RAW, mean=(10, 20, 30), std=(2, 4, 8)))
    for image in pixels(loader.validation(split_of([IMAGE] * 9, [0] * 9))):
        np.testing.assert_allclose(image, (IMAGE - [10, 20, 30]) / [2, 4, 8], atol=1e-5)


@pytest.mark.parametrize("labels", [None, [0] * 15 + [1] * 16], ids=["shuffled", "sorted"])
def test_ranks_share_an_epoch_whose_order_changes_and_leaves_no_image_out_for_good(labels):
    split, orders = numbered(31, labels), []
    for epoch in range(6):
        shares = [numbers(replace(LOADER, rank=rank, size=2).training(split, Augmentation(), epoch)) for rank in (0, 1)]
        assert len(shares[0]) == len(shares[1]) == 12 and len(set(shares[0] + shares[1])) == 24
        orders.append(tuple(shares[0] + shares[1]))
    assert len(set(orders)) == 6 and set().union(*orders) == set(range(31))


def test_sorted_labels_are_told_from_shuffled_ones(random):
    assert is_clustered(np.repeat(np.arange(10), 5000))
    assert not is_clustered(random.integers(0, 10, 5000))


def test_a_class_sorted_file_is_shuffled_as_a_whole():
    split = numbered(200, [0] * 100 + [1] * 100)
    labels = np.concatenate([each for _, each in replace(LOADER, size=2).training(split, Augmentation(), 0)])
    assert 0.35 < labels.mean() < 0.65  # a contiguous shard would hold one class


def test_weighted_sampling_evens_out_the_classes_on_every_rank():
    labels = np.array([0] * 9 + [1]).repeat(24)
    split = numbered(240, labels)
    assert class_weights(labels, 3).tolist() == [1, 9, 1] and class_weights(labels, 2, 0.25).tolist() == [1, 3]
    for rank in 0, 1:
        drawn = replace(LOADER, rank=rank, size=2).training(
            split, Augmentation(), 0, class_weights=class_weights(labels, 2)
        )
        assert 0.38 < np.concatenate([each for _, each in drawn]).mean() < 0.62


@pytest.mark.parametrize(("fill", "padding"), [("grey", {"constant_values": 128}), ("edge", {"mode": "edge"})])
def test_the_shift_covers_every_offset_and_pads(fill, padding):
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)), **padding)
    expected = {padded[y : y + 12, x : x + 12].tobytes() for y in range(5) for x in range(5)}
    assert {
        image.round().astype(np.uint8).tobytes() for image in variants(Augmentation(2, fill), count=240)
    } == expected


@pytest.mark.parametrize(
    ("options", "other"), [({}, IMAGE), ({"mirror": True}, IMAGE[:, ::-1]), ({"vertical_flip": True}, IMAGE[::-1])]
)
def test_flips_are_exact_and_can_be_turned_off(options, other):
    found = {image.round().astype(np.uint8).tobytes() for image in variants(Augmentation(**options))}
    assert found == {IMAGE.tobytes(), other.tobytes()}


def test_alternate_mirroring_shows_the_other_side_in_the_next_epoch():
    first, second = (variants(Augmentation(mirror=True, alternate_mirror=True), count=8, epoch=n) for n in (0, 1))
    np.testing.assert_allclose(first, second[:, :, ::-1], atol=1e-3)


def drawn_by(loader, **options):
    augmentation = Augmentation(shift=3, mirror=True, policy="randaugment", erase=0.5)
    split = split_of([IMAGE] * 32, [0] * 32)
    return pixels(replace(loader, size=2).training(split, augmentation, 1, **options))


def test_resuming_repeats_the_draws_with_any_number_of_threads():
    assert np.array_equal(drawn_by(replace(LOADER, threads=2), first=2), drawn_by(LOADER)[8:])


@pytest.mark.parametrize("change", [{"rank": 1}, {"seed": 1}])
def test_each_rank_and_seed_has_its_own_draws(change):
    assert not np.array_equal(drawn_by(replace(LOADER, **change)), drawn_by(LOADER))


def test_erasing_greys_out_one_rectangle_in_about_its_fraction_of_images():
    erased = [np.abs(image[..., 0] - 128) < 0.1 for image in variants(Augmentation(erase=0.5), count=200)]
    assert 0.38 < np.mean([mask.any() for mask in erased]) < 0.62
    assert all(np.array_equal(mask, np.outer(mask.any(1), mask.any(0))) and mask.mean() < 0.45 for mask in erased)


def test_rotation_stays_within_its_angle():
    half = np.zeros((12, 12, 3), np.uint8)
    half[:, 6:] = 255
    images = pixels(LOADER.training(split_of([half] * 64, [0] * 64), Augmentation(rotation=30), 0))[:, 2:10, 2:10, 0]
    slopes = np.diff(images, axis=1)[:, :, :].sum((1, 2)) / np.diff(images, axis=2).sum((1, 2))
    angles = np.degrees(np.arctan(slopes))
    assert -33 < angles.min() < -20 and 20 < angles.max() < 33


def test_colour_jitter_scales_a_grey_image_within_its_fraction():
    grey = np.full((12, 12, 3), 128, np.uint8)
    levels = (
        pixels(LOADER.training(split_of([grey] * 64, [0] * 64), Augmentation(color_jitter=0.25), 0))[:, 0, 0, 0] / 128
    )
    assert 0.74 < levels.min() < 0.82 and 1.18 < levels.max() < 1.26


def mean_change(**options):
    return np.abs(variants(Augmentation(**options)) - IMAGE).mean()


def test_trivialaugment_changes_images():
    assert mean_change(policy="trivialaugment") > 5


def test_randaugment_follows_its_options():
    weak = mean_change(policy="randaugment", policy_ops=1, policy_magnitude=2)
    assert mean_change(policy="randaugment", policy_ops=3, policy_magnitude=2) > weak
    assert mean_change(policy="randaugment", policy_ops=1, policy_magnitude=28) > weak


@pytest.mark.parametrize("ratio", [0.875, 1.0])
def test_photos_are_validated_on_a_centre_crop(ratio):
    image = photo(300, 200)
    loader = replace(LOADER, transform=replace(RAW, size=(56, 56), photo=True, crop_ratio=ratio))
    half = 100 * ratio
    expected = image.resize((56, 56), box=(150 - half, 100 - half, 150 + half, 100 + half))
    assert np.abs(pixels(loader.validation(split_of([image], [0])))[0] - np.asarray(expected)).mean() < 2.5


def test_random_crops_keep_to_their_scale_and_aspect():
    rows, columns = np.indices((200, 200))
    ruler = np.stack([rows, columns, rows], axis=2).astype(np.uint8)
    loader = replace(LOADER, transform=replace(RAW, size=(64, 64), photo=True))
    crops = pixels(
        loader.training(split_of([ruler] * 32, [0] * 32), Augmentation(crop_scale=(0.2, 0.3), crop_aspect=(2, 3)), 0)
    )
    height, width = (np.ptp(crops[..., channel], axis=(1, 2)) * 64 / 63 for channel in (0, 1))
    assert np.all(np.abs(height * width / 200**2 - 0.25) < 0.06) and np.all(np.abs(width / height - 2.5) < 0.6)


def test_grey_images_of_mixed_sizes_are_scaled_and_not_cropped():
    ramps = [np.tile(np.linspace(0, 240, side).astype(np.uint8), (side, 1)) for side in (12, 24, 9)]
    for image in pixels(LOADER.validation(split_of(ramps, [0] * 3))):
        assert image.shape == (12, 12, 3) and image[0, 0, 0] < 12 and image[0, -1, 2] > 228


def test_an_undecodable_record_points_to_check():
    with pytest.raises(DataError, match="x_train.rec: record 1: DALI cannot decode it; `resattn check`"):
        list(LOADER.validation(split_of([encoded(IMAGE), b"rubbish" * 9], [0, 0])))


@pytest.mark.parametrize("is_photo", [False, True])
@pytest.mark.parametrize("policy", [None, "none", "randaugment", "trivialaugment"])
@pytest.mark.parametrize("fill", ["grey", "edge"])
def test_the_gpu_graph_has_valid_arguments_and_device_edges(is_photo, policy, fill):
    everything = (
        Augmentation(4, fill, True, is_photo, True, 10, color_jitter=0.1, policy=policy, erase=0.5) if policy else None
    )
    loader = replace(LOADER, device=mx.gpu(0), transform=replace(RAW, photo=is_photo))
    pipeline = loader.pipeline(loader._reader(numbered(8), 0, shuffle=True), everything)
    pipeline._build_graph()
    operators = {op._op.schema_name: op._op.device for op in pipeline._ops}
    assert operators["decoders__Image"] == "mixed" and operators["CropMirrorNormalize"] == "gpu"
    assert ("Paste" in operators) == bool(policy and not is_photo and fill == "grey")


@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("stored_bgr", [False, True])
def test_channels_are_swapped_where_the_records_and_the_net_differ(stored_bgr, bgr):
    loader = replace(LOADER, transform=replace(RAW, bgr=bgr, mean=(1, 2, 3)), stored_bgr=stored_bgr)
    split = split_of([IMAGE[..., ::-1] if stored_bgr else IMAGE] * 4, [0] * 4)
    loose = iter([(Preprocessor(loader.transform, 4, loader.device)([prepare(encoded(IMAGE), Storage())]), None)])
    for batches in loader.validation(split), loader.training(split, Augmentation(), 0), loose:
        np.testing.assert_allclose(pixels(batches)[0] + (1, 2, 3), IMAGE[..., ::-1] if bgr else IMAGE, atol=1e-3)


@pytest.mark.parametrize("is_photo", [False, True])
@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_the_transforms_interpolation_is_used_in_training_too(name, is_photo):
    loader = replace(LOADER, transform=replace(RAW, size=(48, 48), photo=is_photo, interpolation=name))
    split, whole = split_of([IMAGE] * 4, [0] * 4), Augmentation(crop_scale=(1, 1), crop_aspect=(1, 1))
    for batches in loader.validation(split), loader.training(split, whole, 0):
        expected = Image.fromarray(IMAGE).resize((48, 48), Image.Resampling[name.upper()])
        assert np.abs(pixels(batches)[0] - np.asarray(expected))[8:-8, 8:-8].mean() < 1


@pytest.mark.parametrize("is_photo", [False, True])
def test_a_wide_input_is_filled_without_distortion(is_photo):
    rows, columns = np.indices((200, 200))
    split = split_of([np.stack([rows, columns, rows], axis=2).astype(np.uint8)] * 4, [0] * 4)
    loader = replace(LOADER, transform=replace(RAW, size=(16, 48), photo=is_photo))
    undistorted = Augmentation(crop_scale=(0.1, 0.3), crop_aspect=(1, 1))
    for batches in loader.validation(split), loader.training(split, undistorted, 0):
        crops = pixels(batches)
        np.testing.assert_allclose(np.ptp(crops[..., 1], (1, 2)) / np.ptp(crops[..., 0], (1, 2)), 47 / 15, rtol=0.06)
    everything = Augmentation(2, "grey", True, False, True, 10, policy="randaugment", erase=0.5)
    assert pixels(loader.at_size(8).training(split, everything, 0)).shape == (4, 8, 24, 3)


def test_a_batch_of_several_huge_pages_is_handed_over_whole():
    image, loader = np.asarray(photo(320, 320)), replace(LOADER, transform=replace(RAW, size=(320, 320)))
    np.testing.assert_allclose(pixels(loader.validation(split_of([image] * 4, [0] * 4))), [image] * 4, atol=1e-3)
