"""What a quantized dataset cannot do, and damage to one, is refused by name."""

import json
import shutil

import pytest

import daskgbm
from daskgbm import Dataset, InputError
from daskgbm.cluster.local import local_cluster
from tests.helpers import CPU, mixed_table, train_plain, write_parquet

FRAME = mixed_table(600).assign(y=lambda frame: frame.y > 2)
BINARY = CPU | {"objective": "binary:logistic"}


@pytest.fixture(scope="module")
def _original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    source = Dataset(write_parquet(FRAME, folder / "source"), label="y", exclude="b")
    with local_cluster("cpu", 1) as client:
        daskgbm.quantize(client, source, folder / "quantized", valid_fraction=0.2, max_bin=64)
    return folder / "quantized"


@pytest.fixture
def folder(_original, tmp_path):
    """A copy of a quantized dataset, which also shows that the folder can be moved."""
    return shutil.copytree(_original, tmp_path / "quantized")


@pytest.mark.parametrize(
    ("dataset_options", "params", "options", "message"),
    [
        ({}, {"max_bin": 256}, {}, "quantized with max_bin=64, so it cannot be 256"),
        ({"label": "a"}, {}, {}, '`label=` set to "y", so it cannot be "a"'),
        ({"weight": "a"}, {}, {}, "quantized without `weight=`"),
        ({"exclude": "a"}, {}, {}, r'`exclude=` set to \["b"\]'),
        ({"features": "a"}, {}, {}, "without `features=`"),
        ({"where": "a > 0"}, {}, {}, "without `where=`"),
        ({"limit_rows": 10}, {}, {}, "without `limit_rows=`"),
        ({"missing": 0}, {}, {}, "without `missing=`"),
        ({}, {}, {"valid_fraction": 0.3}, "`valid_fraction=` set to 0.2"),
        ({}, {"seed": 1}, {"valid_fraction": 0.2}, "the seed of `valid_fraction=` set to 0"),
        ({}, {}, {"valid_where": "a > 0"}, "without `valid_where=`"),
        ({}, {}, {"evals": [(Dataset(FRAME), "valid")]}, "holds its own eval set 'valid'"),
        ({}, {}, {"class_weight": {True: 0}}, "of 0 changes the bins"),
        ({}, {}, {"xgb_model": train_plain(BINARY, FRAME, 1)}, "needs the raw values"),
        ({}, {"objective": "rank:ndcg"}, {}, "needs each row's query"),
        ({}, {"objective": "reg:gamma"}, {}, "needs values above 0"),
    ],
)
def test_an_option_that_needs_the_original_data_is_refused(client, folder, dataset_options, params, options, message):
    with pytest.raises(InputError, match=message):
        daskgbm.train(client, BINARY | params, Dataset(folder, **dataset_options), 1, **options)


def test_two_labels_are_not_taken_for_bounds(client, tmp_path):
    daskgbm.quantize(client, Dataset(FRAME, label=["a", "count"]), tmp_path)
    with pytest.raises(InputError, match="quantized without label bounds"):
        daskgbm.train(client, CPU, Dataset(tmp_path, label_lower_bound="a", label_upper_bound="count"), 1)


def test_the_options_of_quantize_may_be_repeated(client, folder):
    expected = daskgbm.train(client, BINARY, Dataset(folder), 2)
    dataset = Dataset(folder, label="y", exclude="b")
    result = daskgbm.train(client, BINARY | {"max_bin": 64}, dataset, 2, valid_fraction=0.2)
    assert (result.history, result.booster.save_raw()) == (expected.history, expected.booster.save_raw())


def test_only_training_takes_a_quantized_dataset(client, folder, tmp_path):
    model = train_plain(BINARY, FRAME, 1)
    raw = Dataset(FRAME, label="y")
    calls = [
        lambda: daskgbm.predict(client, model, Dataset(folder)),
        lambda: daskgbm.evaluate(client, model, Dataset(folder, label="y")),
        lambda: daskgbm.train(client, BINARY, raw, 1, evals=[(Dataset(folder), "valid")]),
        lambda: daskgbm.train(client, BINARY, Dataset(folder / "*.arrows", label="y"), 1),
        lambda: daskgbm.train(client, BINARY, Dataset(tmp_path, label="y"), 1),
    ]
    for call in calls:
        with pytest.raises(InputError, match="quantized holds a quantized dataset"):
            call()
    with pytest.raises(InputError, match="quantized already"):
        daskgbm.quantize(client, Dataset(folder), tmp_path / "again", max_bin=64)
    with pytest.raises(InputError, match="become part of the training set"):
        daskgbm.train(client, BINARY, Dataset(folder), 1, out=folder / "run")


def flip_byte(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def edit_manifest(folder, edit):
    document = json.loads((folder / "quantized.json").read_text())
    edit(document)
    (folder / "quantized.json").write_text(json.dumps(document))


def find_rows_file(folder):
    return min(folder.glob("rows-0-*"))


DAMAGE = {
    "a changed bit": (lambda folder: flip_byte(find_rows_file(folder), -20), r"rows-0-.*arrows is damaged.*checksum"),
    "a lost file": (lambda folder: find_rows_file(folder).unlink(), "incomplete.*rows-0-"),
    "a cut file": (lambda folder: find_rows_file(folder).write_bytes(b"x"), "incomplete.*rows-0-"),
    "a cut manifest": (lambda folder: (folder / "quantized.json").write_text('{"form'), r"quantized\.json is damaged"),
    "a lost manifest": (lambda folder: (folder / "quantized.json").unlink(), r"can read its quantized\.json"),
    "an edited manifest": (
        lambda folder: edit_manifest(folder, lambda document: document["content"]["survey"].update(max_bin=65)),
        r"quantized\.json is damaged",
    ),
    "a later format": (lambda folder: edit_manifest(folder, lambda document: document.update(format=2)), "newer"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage_is_refused_by_name(client, folder, case):
    damage, message = DAMAGE[case]
    damage(folder)
    with pytest.raises(InputError, match=message):
        daskgbm.train(client, BINARY, Dataset(folder), 1)


def test_quantize_leaves_other_files_and_its_inputs_alone(client, tmp_path):
    source = write_parquet(FRAME, tmp_path / "source")
    with pytest.raises(InputError, match="become part of the training set"):
        daskgbm.quantize(client, Dataset(source, label="y"), source / "quantized")
    with pytest.raises(InputError, match=r"holds other files, such as part-0\.parquet"):
        daskgbm.quantize(client, Dataset(FRAME, label="y"), source, overwrite=True)
    with pytest.raises(InputError, match="'nothing' is not in"):
        daskgbm.quantize(client, Dataset(source, label="nothing"), tmp_path / "quantized")
    assert [path.name for path in tmp_path.glob("*/*")] == ["part-0.parquet"]
