import pytest

from critcam_ros import InputError
from critcam_ros.classification.classifier import MODEL_DIRECTORY, load_classifier
from critcam_ros.cli.main import main
from critcam_ros.training.classifier import train_classifier


def test_train_command_is_deterministic_for_one_seed(tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path in paths:
        assert not main(["train", "--renders", "6", "--jobs", "1", "--out", str(path)])
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert load_classifier(str(paths[0])).provenance["scenes"] == ["renders"]


def test_train_classifier_rejects_too_few_samples():
    with pytest.raises(InputError, match="has 0 good and 0 critical pairs; expected at least 10 of each"):
        train_classifier([])


def test_train_command_rejects_unknown_left_out_scene(tmp_path, capsys):
    assert main(["train", "--leave-out", "harbour", "--out", str(tmp_path / "model.json")]) == 1
    assert "cannot leave out unknown scene 'harbour'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "corrupt_text",
    [
        lambda text: text[:5000],
        lambda text: "[]",
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"parallax"', '"mood"'),
        lambda text: text.replace('"weights":[', '"weights":[1,'),
        lambda text: text.replace('"trees":[[', '"trees":[[9'),
        lambda text: text.replace('"trees":[[', '"trees":[[0,null,0,1],[').replace('"weights":[', '"weights":[1,'),
        lambda text: text.replace('"classes":[false,true]', '"classes":[0,1,2]'),
        lambda text: text.replace('"static"', '"resting"'),
    ],
)
def test_load_classifier_rejects_corrupt_model_with_one_line_error(tmp_path, corrupt_text):
    (tmp_path / "model.json").write_text(corrupt_text((MODEL_DIRECTORY / "default.json").read_text()))
    with pytest.raises(InputError, match=r"^.*model\.json is not a model.*$"):
        load_classifier(str(tmp_path / "model.json"))
