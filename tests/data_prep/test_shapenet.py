import gzip
import json

import numpy as np
import pytest
import trimesh

from data_prep import shapenet

CHAIR = "03001627"
ARMCHAIR = "02738535"
RECLINER = "04062428"
STRAIGHT = "04331277"
TABLE = "04379243"
TAXONOMY = [
    {"synsetId": CHAIR, "name": "chair,seat", "children": [ARMCHAIR, STRAIGHT]},
    {"synsetId": ARMCHAIR, "name": "armchair,seat", "children": [RECLINER]},
    {"synsetId": RECLINER, "name": "recliner", "children": []},
    {"synsetId": STRAIGHT, "name": "straight chair,side chair", "children": []},
    {"synsetId": TABLE, "name": "table", "children": []},
]
MODELS = [
    *((CHAIR, (ARMCHAIR, RECLINER)[index % 2], f"arm{index}") for index in range(10)),
    *((CHAIR, STRAIGHT, f"straight{index}") for index in range(10)),
    *((CHAIR, subcategory, "disputed") for subcategory in (ARMCHAIR, STRAIGHT)),
    *((TABLE, TABLE, model) for model in ("table0", "disputed")),
]
V2 = "{synset}/{model}/models/model_normalized.obj"


def write_download(directory, layout=V2, forward_axis=(0, 0, -1)):
    """Every model is a cone that points forward."""
    for index, (synset, _, model) in enumerate(MODELS):
        path = directory / layout.format(synset=synset, model=model)
        path.parent.mkdir(parents=True, exist_ok=True)
        cone = trimesh.creation.cone(1, 5 + index, 6, trimesh.geometry.align_vectors([0, 0, 1], forward_axis))
        if path.suffix == ".npy":
            np.save(path, np.hstack([cone.vertices, cone.vertex_normals]))
        else:
            cone.export(path)
    (directory / "taxonomy.json").write_text(json.dumps(TAXONOMY))
    rows = [
        f"{int(synset)},{int(subcategory)},{model},train"
        for synset, subcategory, model in [*MODELS, (CHAIR, CHAIR, "gone")]
    ]
    (directory / "all.csv").write_text("\n".join(["synsetId,subSynsetId,modelId,split", *rows]))


def is_facing_z(dataset):
    return (dataset.points.mean(axis=1)[:, 2] < -0.1).all()


@pytest.mark.parametrize(
    ("layout", "forward_axis"),
    [
        (V2, (0, 0, -1)),
        ("{synset}/{model}/model.obj", (1, 0, 0)),
        ("{synset}/{model}.points.ply.npy", (1, 0, 0)),
        ("{synset}/val/{model}.npy", (0, 0, -1)),
    ],
)
def test_every_layout_gives_disjoint_domains_split_70_30(convert, directory, capsys, layout, forward_axis):
    write_download(directory, layout, forward_axis)
    dataset = convert(shapenet, "armchair", "armless=side chair")
    assert dataset.format_shape_counts() == "armchair 7/0/3, armless 7/0/3 (train/validation/test)"
    assert set(dataset.names) == {f"{kind}{index}" for kind in ("arm", "straight") for index in range(10)}
    assert "left out 1 " in capsys.readouterr().err
    assert is_facing_z(dataset)


def test_whole_categories_need_no_labels_and_the_heading_can_be_given(convert, directory):
    write_download(directory, forward_axis=(-1, 0, 0))
    (directory / "all.csv").unlink()
    dataset = convert(shapenet, "chair", f"table={int(TABLE)}", "--facing=-x")
    assert dataset.domains.tolist() == ["chair"] * 20 + ["table"]
    assert is_facing_z(dataset)


@pytest.mark.parametrize(
    ("domains", "expected_message"),
    [
        (["armchiar", "table"], "did you mean armchair?"),
        (["seat", "table"], f"{ARMCHAIR}, {CHAIR}"),
        (["armchair", "chair"], "no model belongs to armchair alone"),
        (["armchair"], "two or more domains"),
        (["a=chair", "a=table", "b=table"], "its own name"),
        (["=chair", "table"], "cannot name a domain"),
    ],
)
def test_invalid_domains_are_reported(convert_expecting_error, directory, domains, expected_message):
    write_download(directory)
    assert expected_message in convert_expecting_error(shapenet, *domains)


@pytest.mark.parametrize(("name", "option"), [("taxonomy.json", "--taxonomy"), ("all.csv", "--labels")])
def test_corrupt_or_missing_metadata_file_is_reported(convert_expecting_error, directory, name, option):
    write_download(directory)
    (directory / name).write_bytes(b"\xff\xfe[")
    assert f"{name}: not a" in convert_expecting_error(shapenet, "armchair", "table")
    (directory / name).unlink()
    assert option in convert_expecting_error(shapenet, "armchair", "table")


PAPER_ROWS = [
    (f"{ARMCHAIR},{CHAIR}", "arm0", "train"),
    (f"{CHAIR},{RECLINER},{ARMCHAIR}", "arm1", "val"),
    (str(int(ARMCHAIR)), "arm2", "test"),
    (f"{RECLINER},{CHAIR}", "arm3", "train"),
    (ARMCHAIR, "arm4", "train"),
    (ARMCHAIR, "arm4", "test"),
    (f"{STRAIGHT},{CHAIR}", "straight0", "train"),
    (STRAIGHT, "straight1", "val"),
    (STRAIGHT, "missing", "train"),
    (f"{ARMCHAIR},{STRAIGHT}", "disputed", "train"),
    (TABLE, "table0", "train"),
]


def format_paper_list(rows):
    lines = [f'{index},"{synsets}",{model},{split}' for index, (synsets, model, split) in enumerate(rows)]
    return "\n".join([",synsetId,modelId,split", *lines])


@pytest.mark.parametrize("layout", [V2, "{synset}/test/{model}.npy"])
def test_paper_list_gives_domains_and_split_of_paper_chairs(convert, directory, tmp_path, capsys, layout):
    write_download(directory, layout)
    if layout != V2:
        (directory / "taxonomy.json").unlink()
    labels = tmp_path / "all.csv.gz"
    labels.write_bytes(gzip.compress(format_paper_list(PAPER_ROWS).encode()))
    dataset = convert(shapenet, "--labels", labels)
    assert list(zip(dataset.names, dataset.domains, dataset.splits, strict=True)) == [
        ("arm0", "armchair", "train"),
        ("arm1", "armchair", "test"),
        ("arm2", "armchair", "test"),
        ("straight0", "armless", "train"),
        ("straight1", "armless", "test"),
    ]
    assert is_facing_z(dataset)
    messages = capsys.readouterr().err
    assert "1 of the models: they belong to several domains" in messages
    assert "1 of the models: they have several rows" in messages
    assert "1 of the models: the download has no file" in messages


@pytest.mark.parametrize("category", ["recliner", RECLINER])
def test_paper_list_selects_other_categories(convert, directory, category):
    write_download(directory)
    (directory / "all.csv").write_text(format_paper_list(PAPER_ROWS))
    assert convert(shapenet, f"lounge={category}", "table").names.tolist() == ["arm1", "arm3", "table0"]


def test_invalid_split_in_paper_list_is_rejected(convert_expecting_error, directory):
    write_download(directory)
    (directory / "all.csv").write_text(format_paper_list([(ARMCHAIR, "arm0", "dev")]))
    assert "model arm0 has split 'dev'" in convert_expecting_error(shapenet)
