"""Public sets, laid out as they are downloaded. Each packs at once, and by its printed options."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from sets import BIRDS, groups, images, packed, packing, recognising, table, tagged, write
from support import ROOT, manifest

from resattn.data.sources.layouts.registry import LAYOUTS

pack = pytest.fixture(packing, name="pack")
recognise = pytest.fixture(recognising, name="recognise")


def test_the_manual_lists_every_layout_in_order():
    listed = re.findall(r"^\| ([^|]+) \|", (ROOT / "docs/data.md").read_text(), re.M)
    assert [name for name in listed if name in LAYOUTS] == list(LAYOUTS)


@pytest.mark.parametrize("is_kaggles", [False, True])
def test_celeba(recognise, is_kaggles):
    rows = images("in/img_align_celeba", "{n:06}.jpg", 12)
    images("in/img_align_celeba", "12.jpg", 1)  # the count on the first line is an image's name too
    rows = [
        row | {"a": 1 if row["k"] else -1, "b": row["n"] % 2 * 2 - 1, "in": max(row["n"] // 3 - 1, 0)} for row in rows
    ]
    if is_kaggles:
        table("in/list_attr_celeba.csv", "image_id,5_o_Clock_Shadow,Male", "{p},{a},{b}", rows)
        table("in/list_eval_partition.csv", "image_id,partition", "{p},{in}", rows)
    else:
        table("in/Anno/list_attr_celeba.txt", "12\n5_o_Clock_Shadow Male ", "{p} {a:2} {b:2}", rows)
        table("in/Eval/list_eval_partition.txt", "", "{p} {in}", rows)
    table("in/Anno/identity_CelebA.txt", "", "{p} {in}{k}", rows)
    table("in/Anno/list_bbox_celeba.txt", "12\nimage_id x_1 y_1 width height", "{p}   {n} 1 2 3", rows)
    table("in/Anno/list_landmarks_align_celeba.txt", "12\nnose_x nose_y", "{p} {n}  1", rows)
    recognise("CelebA", "in")
    assert tagged("val") == {6: set(), 7: {"5_o_Clock_Shadow", "Male"}, 8: {"5_o_Clock_Shadow"}} and groups() == 3
    recognise("CelebA", "in", "--label-column", "5_o_Clock_Shadow")
    assert packed(["-1", "1", "1"]) == {"train": 6, "val": 3, "test": 3}


@pytest.mark.parametrize("source", ["CheXpert", "CheXpert/train.csv --val CheXpert/valid.csv"])
def test_chexpert(recognise, source):
    for split, start, cells in ("train", 0, ["1.0,,0.0", ",-1.0,1.0", ",1.0,"]), ("valid", 6, ["1.0,0.0,0.0"] * 3):
        rows = images("CheXpert", split + "/patient{k}" + f"{start}/study1/view{{n}}.jpg", 6, start)
        lines = [f"CheXpert-v1.0/{row['p']},Male,50,Frontal,AP,{cells[row['k']]}" for row in rows]
        write(f"CheXpert/{split}.csv", ["Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Edema,Pleural Effusion", *lines])
    recognise("CheXpert", *source.split())
    assert tagged() == {n: [{"No Finding"}, {"?Edema", "Pleural Effusion"}, {"Edema"}][n % 3] for n in range(6)}
    assert (groups(), groups("val"), manifest("p")["splits"]["train"]["class_counts"]) == (3, 3, [2, 2, 2])


def test_chest_xray14(recognise):
    rows = images("in/images_001/images", "0_{n}.png", 6) + images("in/images_002/images", "0_{n}.png", 3, start=6)
    findings = ["No Finding", "Mass|Edema", "Mass"]
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,OriginalImage[Width,Height],"
    write("in/Data_Entry_2017.csv", [header, *(f"{r['p']},{findings[r['k']]},0,{r['n'] // 2},50,8,8" for r in rows)])
    table("in/BBox_List_2017.csv", "Image Index,Finding Label,Bbox [x,y,w,h],,,", "{p},Mass,1,1,2,2", rows[:3])
    table("in/train_val_list.txt", "", "{p}", rows[:6])
    table("in/test_list.txt", "", "{p}", rows[6:])
    recognise("NIH ChestX-ray14", "in")
    assert tagged("test") == {n: set(findings[n % 3].split("|")) for n in (6, 7, 8)} and groups() == 3


@pytest.mark.parametrize("header", ["LabelName,DisplayName", ""])
def test_open_images(recognise, header):
    rows = images("in/train", "ab{n}.jpg", 6)
    lines = [f"{r['s']},verification,/m/0{(r['k'] + k) % 3},{int(r['n'] < 3 > k + 2)}" for r in rows for k in (0, 1)]
    lines.append("ab77,verification,/m/09,1")  # not downloaded
    write("in/train-annotations-human-imagelabels.csv", ["ImageID,Source,LabelName,Confidence", *lines])
    table("in/train-annotations-bbox.csv", "ImageID,Source,LabelName,Confidence,XMin", "{s},x,/m/00,1,0.5", rows)
    write("in/class-descriptions.csv", [header, "/m/00,crow", "/m/01,lark", '/m/02,"wren, small"', "/m/09,owl"])
    recognise("Open Images", "in")
    found = tagged()
    assert manifest("p")["classes"] == ["crow", "lark", "wren, small"] and len(found) == 6
    assert (found[0], found[2], found[4]) == ({"crow", "?wren, small"}, {"wren, small", "?lark"}, {"?crow"})


@pytest.mark.parametrize("name", ["HAM10000_metadata.csv", "HAM10000_metadata"])
def test_ham10000(recognise, name):
    rows = images("in/HAM10000_images_part_1", "I_{n}.jpg", 6) + images("in/HAM10000_images_part_2", "I_{n}.jpg", 3, 6)
    for row in rows[:6]:  # Kaggle's copy has each folder twice
        write(f"in/ham10000_images_part_1/{row['p']}", Path(f"in/HAM10000_images_part_1/{row['p']}").read_bytes())
    table(f"in/{name}", "lesion_id,image_id,dx,dx_type,age,dataset", "HAM_{k},{s},{c},histo,{n},vidir", rows)
    write("in/hmnist_8_8_L.csv", ["pixel0000,label", "3,1"])
    recognise("HAM10000", "in")
    assert packed() == {"train": 9} and groups() == 3


def test_pascal_voc(recognise):
    rows = images("in/JPEGImages", "{n:06}.jpg", 9)
    for split, part in {"train": rows[:6], "val": rows[6:], "trainval": rows}.items():
        table(f"in/ImageSets/Main/{split}.txt", "", "{s}", part)
        table(f"in/ImageSets/Segmentation/{split}.txt", "", "{s}", part[:2])
        for bird in BIRDS:
            write(f"in/ImageSets/Main/{bird}_{split}.txt", [f"{r['s']} {1 if r['c'] == bird else -1:2}" for r in part])
    for row in rows:
        write(f"in/Annotations/{row['s']}.xml", f"<annotation><filename>{row['p']}</filename></annotation>")
    recognise("Pascal VOC", "in")
    assert tagged("val") == {row["n"]: {row["c"]} for row in rows[6:]} and len(tagged()) == 6


@pytest.mark.parametrize(("photos", "others"), [("jpg", "segmim"), ("jpg", "thumbs"), ("a/jpg", "b/segmim")])
def test_oxford_flowers_beside_other_pictures_of_them(recognise, photos, others):
    rows = images(f"in/{photos}", "image_{n:05}.jpg", 12, start=1)
    images(f"in/{others}", "segmim_{n:05}.jpg", 12)
    savemat("in/imagelabels.mat", {"labels": np.array([[row["k"] + 1 for row in rows]], np.uint8)})
    savemat("in/setid.mat", {"trnid": np.arange(1, 7), "valid": [7, 8, 9], "tstid": [10, 11, 12]})
    recognise("Oxford Flowers", "in")
    assert packed(["1", "2", "3"]) == {"train": 6, "val": 3, "test": 3}
