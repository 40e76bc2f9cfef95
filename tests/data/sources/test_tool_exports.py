"""What labelling and download tools write, with their own fields and quirks. Each packs by its printed options too."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sets import BIRDS, TAGS, images, packed, packing, recognising, records, tagged, write
from support import manifest

pack = pytest.fixture(packing, name="pack")
recognise = pytest.fixture(recognising, name="recognise")


def tags_of(row):
    return [row["c"], "sea bird, wild"] if row["n"] % 2 else [row["c"]]


def studio_export(kind, rows, choices_of):
    """The last task has no annotation. In the full JSON, each task also has a cancelled one."""
    tasks, flat = [], []
    for row in rows:
        url, choices = f"/data/upload/3/0a1b2c{row['n']:02}-my_{row['n']}.png", choices_of(row)
        result = [{"from_name": "kind", "to_name": "image", "type": "choices", "value": {"choices": choices}}]
        annotations = [{"result": result, "was_cancelled": False}, {"result": [], "was_cancelled": True}]
        tasks.append({"id": row["n"], "data": {"image": url}, "annotations": annotations})
        value = {"choices": choices} if choices[1:] else choices[0]
        value = json.dumps(value) if kind == "csv" and choices[1:] else value
        flat.append({"image": url, "id": row["n"], "kind": value, "annotator": 1, "annotation_id": row["n"] + 1})
    tasks[-1]["annotations"] = []
    flat[-1] |= {"kind": None, "annotator": None, "annotation_id": None}
    write_studio(kind, tasks, flat)


def write_studio(kind, tasks, flat):
    if kind != "csv":
        return write("in/export.json", json.dumps(tasks if kind == "json" else flat))
    with open("in/export.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, sorted(flat[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(flat)


@pytest.mark.parametrize("pattern", ["upload/3/0a1b2c{n:02}-my_{n}.png", "originals/my {n}.png"])
@pytest.mark.parametrize("kind", ["json", "min", "csv"])
def test_label_studio(recognise, refusal, kind, pattern):
    rows, layout = images("in", pattern, 10), f"Label Studio JSON{'' if kind == 'json' else '-MIN or CSV'}"
    studio_export(kind, rows, lambda row: [row["c"]])
    recognise(layout, "in")
    assert packed() == {"train": 9}
    studio_export(kind, rows, tags_of)
    assert "--task multilabel" in refusal("im2rec", "p", "in")
    recognise(layout, next(Path("in").glob("export.*")), *TAGS, "--label-column", "kind")
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows[:9]}


def cvat_xml(rows, tags_of):
    lines = ['<?xml version="1.0" encoding="utf-8"?>', "<annotations><version>1.1</version><meta><task/></meta>"]
    for row in rows:
        tags = "".join(f'<tag label="{tag}" source="manual"></tag>' for tag in tags_of(row) if row["n"] != 8)
        lines.append(
            f'<image id="{row["n"]}" name="{row["p"]}" subset="{row["in"]}" width="8" height="8">{tags}</image>'
        )
    write("in/annotations.xml", [*lines, "</annotations>"])


def test_cvats_xml_of_a_task_and_of_a_project(recognise):
    rows = [row | {"in": "Train"} for row in images("in/images/Train", "{n}.png", 9)]
    cvat_xml([row | {"in": "default"} for row in rows], tags_of)
    recognise("CVAT XML", "in", *TAGS)
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows[:8]}
    rows += [row | {"in": "Test"} for row in images("in/images/Test", "{n}.png", 3)]
    cvat_xml(rows, lambda row: [row["c"]])
    recognise("CVAT XML", "in")
    assert packed() == {"train": 8, "test": 3}


def test_cvats_imagenet_folders(recognise):
    rows = images("in", "{c}/{n}.png", 6)
    images("in", "no_label/{n}.png", 9, start=6)
    recognise("CVAT ImageNet", "in")
    assert packed() == {"train": 6} and manifest("p")["classes"] == BIRDS
    write("in/sea bird/0.png", Path("in/crow/0.png").read_bytes())
    recognise("CVAT ImageNet", "in", *TAGS)
    assert tagged() == {row["n"]: {row["c"]} for row in rows} | {0: {"crow", "sea bird"}}


def test_cvats_imagenet_lists(recognise):
    rows = images("photos", "x{n}.png", 6)
    write("in/default.txt", [f"{row['p']} {row['k']}{' 3' if row['n'] % 2 else ''}" for row in rows])
    write("in/synsets.txt", [*BIRDS, "sea bird, wild"])
    recognise("CVAT ImageNet lists", "in", "--root", "photos", *TAGS)
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows}


@pytest.mark.parametrize("wrap", [int, lambda k: {"label": k, "confidence": 0.9}])
def test_fiftyones_classification_export(recognise, wrap):
    rows, classes = images("in/data", "{n}.png", 9), [*BIRDS, "sea bird, wild"]
    labels = {row["s"]: wrap(row["k"]) for row in rows} | {"8": None}
    write("in/labels.json", json.dumps({"classes": classes, "labels": labels}))
    recognise("FiftyOne classification", "in")
    assert packed() == {"train": 8}
    labels = {row["s"]: [wrap(classes.index(tag)) for tag in tags_of(row)] for row in rows}
    write("in/labels.json", json.dumps({"classes": classes, "labels": labels}))
    recognise("FiftyOne classification", "in", *TAGS)
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows}


def test_fiftyones_own_format(recognise):
    rows = images("in", "data/{n}.png", 9)
    samples = [
        {
            "filepath": row["p"],
            "tags": ["train" if row["n"] < 6 else "test"],
            "ground_truth": {"_cls": "Classification", "label": row["c"]},
            "seen": {"_cls": "Classifications", "classifications": [{"label": tag} for tag in tags_of(row)]},
        }
        for row in rows
    ]
    write("in/samples.json", json.dumps({"samples": samples}))
    write("in/metadata.json", json.dumps({"name": "birds", "sample_fields": [{"name": "id"}]}))
    recognise("FiftyOne dataset", "in")
    assert packed() == {"train": 6, "test": 3}
    recognise("FiftyOne dataset", "in", *TAGS, "--label-column", "seen")
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows[:6]}


def test_fiftyones_image_labels(recognise):
    rows = images("in/data", "{n}.png", 6)
    for row in rows:
        attributes = [{"name": "label", "value": tag} for tag in tags_of(row)]
        write(f"in/labels/{row['s']}.json", json.dumps({"attrs": {"attrs": attributes}}))
    index = [{"data": f"data/{row['p']}", "labels": f"labels/{row['s']}.json"} for row in rows]
    write("in/manifest.json", json.dumps({"type": "eta.core.datasets.LabeledImageDataset", "index": index}))
    recognise("FiftyOne image labels", "in", *TAGS)
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows}


def test_roboflow(recognise):
    classes = ["bus", "test", "train"]
    for split, count in ("train", 7), ("valid", 3):
        rows = images(f"in/{split}", "x_png.rf.{n}.png", count, classes=classes)
        hot = [", ".join(map(str, np.eye(4, dtype=int)[(row["k"] + 1) * (row["n"] < 6)])) for row in rows]
        lines = [f"{row['p']}, {cells}" for row, cells in zip(rows, hot, strict=True)]
        write(f"in/{split}/_classes.csv", ["filename, Unlabeled, bus, test, train", *lines])
    recognise("Roboflow multi-label", "in")
    assert packed(classes) == {"train": 6, "val": 3}
    recognise("Roboflow multi-label", "in", *TAGS)
    assert tagged() == {n: {classes[n % 3]} for n in range(6)}


def annotated_twice(form, control, answers_of):
    """The flat forms have a row for each annotation, in which only a choice loses its wrapping."""
    tasks, flat = [], []
    for row in images("in", "p{n}.png", 9):
        url, annotations = f"/data/upload/1/0a1b2c{row['n']:02}-{row['p']}", []
        for annotator, answer in enumerate(answers_of(row), 1):
            result = [{"from_name": "kind", "type": control, "value": {control: answer}}, {"type": "relation"}]
            annotations.append({"completed_by": annotator, "was_cancelled": False, "result": result})
            value = [{control: answer}] if control != "choices" else {control: answer} if answer[1:] else answer[0]
            value = json.dumps(value) if form == "csv" and not isinstance(value, str) else value
            ids = {"id": row["n"], "annotator": annotator, "annotation_id": len(flat) + 1}
            flat.append({"image": url, "kind": value, **ids})
        tasks.append({"id": row["n"], "data": {"image": url}, "annotations": annotations})
    write_studio(form, tasks, flat)
    return f"Label Studio JSON{'' if form == 'json' else '-MIN or CSV'}"


@pytest.mark.parametrize("form", ["json", "min", "csv"])
def test_an_image_whose_class_is_disputed_is_named_and_left_out(recognise, pack, form):
    layout = annotated_twice(form, "choices", lambda row: [[row["c"]], ["wren" if row["n"] == 4 else row["c"]]])
    recognise(layout, "in")
    assert packed() == {"train": 8} and "in/p4.png is lark or wren" in pack("in").err


@pytest.mark.parametrize("form", ["json", "min", "csv"])
def test_a_disputed_tag_is_unknown(recognise, form):
    layout = annotated_twice(form, "choices", lambda row: [[row["c"]], tags_of(row)])
    recognise(layout, "in", *TAGS)
    assert tagged() == {n: {BIRDS[n % 3], *["?sea bird, wild"] * (n % 2)} for n in range(9)}


@pytest.mark.parametrize("form", ["json", "min", "csv"])
def test_different_ratings_give_their_mean(recognise, form):
    layout = annotated_twice(form, "rating", lambda row: [row["k"] + 1, row["k"] + 2])
    recognise(layout, "in", "--task", "regression")
    found = sorted((labels[0], shown) for labels, shown in records("train"))
    assert found == sorted((n % 3 + 1.5, n % 3) for n in range(9))


@pytest.mark.parametrize("form", ["json", "min", "csv"])
def test_a_taxonomys_class_is_the_whole_way_to_its_leaf(recognise, form):
    ways = [["crow", "Other"], ["lark", "Other"], ["wren"]]
    recognise(annotated_twice(form, "taxonomy", lambda row: [[ways[row["k"]]]]), "in")
    assert packed(["crow/Other", "lark/Other", "wren"]) == {"train": 9}


@pytest.mark.parametrize("subset", ["default", "Train"])
@pytest.mark.parametrize(
    "classes", [["grade 2", "grade 0", "grade 1"], ["2 stars", "0 stars", "1 star"], ["a 1", "b 2", "c 0"]]
)
def test_cvats_lists_quote_names_with_spaces_and_its_synsets_are_bare(pack, subset, classes):
    rows = images("photos", "my photo {n}.jpg", 4, start=1) + images("photos", "x{n}.jpg", 2, start=5)
    lines = [(f'"{row["s"]}"' if " " in row["s"] else row["s"]) + f".jpg {row['k']}" for row in rows]
    write(f"in/{subset}.txt", [images("photos", "untagged.jpg", 1)[0]["p"] + " ", *lines])
    write("in/synsets.txt", classes)
    assert pack("in", "--root", "photos").err == ""
    assert packed(classes) == {"train": 6}


def test_cvats_imagenet_folders_with_copies_need_a_task(refusal):
    images("in", "{c}/{n}.png", 6, classes=["crow", "lark", "no_label"])
    write("in/lark/0.png", Path("in/crow/0.png").read_bytes())
    assert "in/lark/0.png: it is also in/crow/0.png; give --task multilabel" in refusal("im2rec", "p", "in")


def cvat_voc(subsets, tags_of):
    """An image without a tag is only in its subset's own list."""
    labels = ["background", *BIRDS, "sea bird, wild"]
    write(
        "in/labelmap.txt", ["# label:color_rgb:parts:actions", *(f"{name}:{k},0,0::" for k, name in enumerate(labels))]
    )
    for subset, rows in subsets.items():
        for task in "Main", "Action", "Layout":
            write(f"in/ImageSets/{task}/{subset}.txt", [row["s"] for row in rows])
        for label in labels:
            marks = [f"{row['s']} {1 if label in tags_of(row) else -1: d}" for row in rows if row["n"]]
            write(f"in/ImageSets/Main/{label}_{subset}.txt", marks)


@pytest.mark.parametrize("subsets", [["default"], ["first_batch"], ["Train", "Validation"]])
def test_cvats_pascal_voc(recognise, subsets):
    rows = images("in/JPEGImages", "my frame_{n}.jpg", 10)
    parts = dict(zip(subsets, [rows[:7], rows[7:]], strict=False))
    cvat_voc(parts, lambda row: [row["c"]])
    recognise("Pascal VOC", "in")
    assert packed() == ({"train": 6, "val": 3} if subsets[1:] else {"train": 6}) and manifest("p")["classes"] == BIRDS
    cvat_voc(parts, tags_of)
    recognise("Pascal VOC", "in")
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows[1:7]}


def test_datumaro(recognise, pack):
    labels = ["wren", "sea bird, wild", "crow", "lark"]

    def export(subset, count, tags_of):
        items = []
        for row in images(f"in/images/{subset}", "frame_{n}.jpg", count):
            tags = [{"id": 0, "type": "label", "label_id": labels.index(tag)} for tag in tags_of(row)]
            box = {"id": 0, "type": "bbox", "label_id": 1, "bbox": [1, 1, 2, 2]}
            annotations = [box] if row["n"] == 6 else tags
            items.append({"id": row["s"], "annotations": annotations, "image": {"path": row["p"], "size": [8, 8]}})
        categories = {"label": {"labels": [{"name": name, "parent": ""} for name in labels]}}
        write(f"in/annotations/{subset}.json", json.dumps({"info": {}, "categories": categories, "items": items}))

    export("Train", 7, lambda row: [row["c"]])
    export("Test", 3, lambda row: 2 * [row["c"]])
    recognise("Datumaro", "in")
    assert packed() == {"train": 6, "test": 3}
    pack("in", "--label-column", "annotations[].label_id")
    assert manifest("p")["classes"] == sorted(labels)
    export("Train", 7, tags_of)
    recognise("Datumaro", "in", *TAGS)
    assert tagged() == {n: set(tags_of({"n": n, "c": BIRDS[n % 3]})) for n in range(6)}


def ground_truth(fields_of):
    """The last task expired."""
    rows, folder = images("in/images", "scan_{n}.png", 7), "in/birds/manifests"
    sources = [{"source-ref": f"s3://example-bucket/{row['p']}"} for row in rows]
    answers = [*map(fields_of, rows[:6]), {"birds-metadata": {"retry-count": 1, "failure-reason": "expired"}}]
    lines = [json.dumps(source | answer) for source, answer in zip(sources, answers, strict=True)]
    write(f"{folder}/output/output.manifest", lines)
    write(f"{folder}/intermediate/1/output.manifest", lines[:3])
    write("in/input.manifest", list(map(json.dumps, sources)))
    return rows[:6]


@pytest.mark.parametrize("job", ["birds", "is_{c}"])
@pytest.mark.parametrize("source", ["in", "in/birds/manifests/output/output.manifest --root in"])
def test_ground_truths_classes(recognise, job, source):
    """Rekognition's manifests have an attribute for each label."""

    def fields_of(row):
        about = {"class-name": row["c"], "confidence": 0.9, "type": "groundtruth/image-classification"}
        return {job.format(**row): (row["k"] + 1) % 3, f"{job.format(**row)}-metadata": about}

    ground_truth(fields_of)
    recognise("SageMaker Ground Truth", *source.split())
    assert packed() == {"train": 6}


def test_ground_truths_tags(recognise):
    def fields_of(row):
        numbered = {str([*BIRDS, "sea bird, wild"].index(tag)): tag for tag in tags_of(row)}
        about = {"class-map": numbered, "type": "groundtruth/image-classification-multilabel"}
        return {"birds": list(map(int, numbered)), "birds-metadata": about}

    rows = ground_truth(fields_of)
    recognise("SageMaker Ground Truth", "in")
    assert tagged() == {row["n"]: set(tags_of(row)) for row in rows}


def labelme(pattern, count, flags_of):
    for row in images("in", pattern, count):
        flags = {name: name in flags_of(row) for name in ("__ignore__", *BIRDS, "sea bird, wild")}
        fields = {"version": "5.2.1", "flags": flags, "shapes": [], "imagePath": Path(row["p"]).name, "imageData": None}
        write(f"in/{row['s']}.json", json.dumps(fields | {"imageHeight": 8, "imageWidth": 8}, indent=2))


def test_labelme(recognise, pack):
    labelme("annotated/{n}.jpg", 2, lambda row: [row["c"]])
    recognise("labelme", "in")
    assert packed() == {"train": 2}
    labelme("annotated/{n}.jpg", 7, lambda row: [row["c"]] if row["n"] < 6 else ["__ignore__", "lark"])
    recognise("labelme", "in")
    assert packed() == {"train": 6}
    pack("in", "--label-column", "flags.crow,flags.lark,flags.wren", "--ignore", "6.*")
    assert packed() == {"train": 6}
    labelme("annotated/{n}.jpg", 7, tags_of)
    recognise("labelme", "in", *TAGS)
    assert tagged() == {n: set(tags_of({"n": n, "c": BIRDS[n % 3]})) for n in range(7)}


def test_labelmes_flags_are_not_passed_over_for_folders(pack, refusal):
    labelme("day {n}/a{n}.jpg", 6, lambda row: [row["c"]])
    assert "choose with --label-column flags, or --labels-from folders" in refusal("im2rec", "p", "in")
    pack("in", "--label-column", "flags")
    assert packed() == {"train": 6}


def img2dataset(columns_of):
    for shard in "00000", "00001":
        entries = []
        for row in images(f"in/{shard}", shard + "{n:04}.jpg", 6):
            sizes = dict.fromkeys(("width", "height", "original_width", "original_height"), 8)
            status = {"key": row["s"], "status": "success", "error_message": None}
            entries.append(
                columns_of(row) | {"url": f"https://example.com/{row['s']}"} | status | sizes | {"exif": "{}"}
            )
            write(f"in/{shard}/{row['s']}.json", json.dumps(entries[-1], indent=4))
            write(f"in/{shard}/{row['s']}.txt", entries[-1]["caption"])
        pq.write_table(pa.Table.from_pylist(entries), f"in/{shard}.parquet")
        write(f"in/{shard}_stats.json", json.dumps({"count": 6, "status_dict": {"success": 6}}))


def test_img2dataset(recognise, refusal):
    img2dataset(lambda row: {"caption": f"Photo {row['s']}"})
    assert "in/*.json, column 'caption': 12 images have 12 different labels" in refusal("im2rec", "p", "in")
    img2dataset(lambda row: {"caption": row["c"]})
    recognise("img2dataset", "in")
    assert packed() == {"train": 12}
    img2dataset(lambda row: {"caption": f"Photo {row['s']}", "label": row["c"]})
    recognise("img2dataset", "in")
    assert packed() == {"train": 12}
