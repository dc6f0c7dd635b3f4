import hashlib
import json
import os
import shutil
import signal

import pytest

from critcam_ros import InputError
from critcam_ros.export.output_files import (
    DIRECTORY_MANIFEST_NAME,
    OutputFile,
    create_outputs,
    make_json_format_check,
    update_outputs,
)
from critcam_ros.interrupts import InterruptHandler

MODEL_TEXT = '{\n"format": "critcam-model",\n"version": 1}'


def open_model_file(path):
    return OutputFile(path, "a classifier", make_json_format_check("critcam-model"))


def update_texts(directory, texts):
    def write_files(staging_directory):
        for name, text in texts.items():
            (staging_directory / name).write_text(text)

    return update_outputs(directory, write_files)


def read_texts(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_create_outputs_moves_nothing_if_one_target_exists(tmp_path):
    (tmp_path / "b").write_text("the user's")
    with pytest.raises(InputError, match="b exists already"), create_outputs(tmp_path) as staging_directory:
        (staging_directory / "a").mkdir()
        (staging_directory / "b").touch()
    assert os.listdir(tmp_path) == ["b"]
    assert read_texts(tmp_path) == {"b": "the user's"}


@pytest.mark.parametrize("earlier_text", ["", MODEL_TEXT])
def test_output_file_replaces_empty_file_or_own_format_through_link(tmp_path, earlier_text):
    open_model_file(tmp_path / "model.json").write_text(earlier_text)
    (tmp_path / "link.json").symlink_to("model.json")
    open_model_file(tmp_path / "link.json").write_text("new")
    assert (tmp_path / "link.json").is_symlink()
    assert (tmp_path / "model.json").read_text() == "new"


def test_output_file_refuses_other_format_that_appears_during_run(tmp_path):
    output_file = open_model_file(tmp_path / "model.json")
    (tmp_path / "model.json").write_text('{"format":"critcam-edge-model","version":1}')
    with pytest.raises(InputError, match="something other than a classifier"):
        output_file.write_text(MODEL_TEXT)
    assert "edge" in (tmp_path / "model.json").read_text()


def test_output_file_writes_into_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        open_model_file(tmp_path / "pipe").write_text(MODEL_TEXT)
        assert pipe.read() == MODEL_TEXT


def test_update_outputs_replaces_and_deletes_only_unedited_files(tmp_path):
    update_texts(tmp_path, dict.fromkeys(["a.txt", "b.txt", "c.txt", "d.txt"], "1"))
    (tmp_path / "b.txt").write_text("edited")
    (tmp_path / "d.txt").write_text("edited")
    for text in ("2", "3"):
        assert update_texts(tmp_path, {"a.txt": text, "b.txt": text})["b.txt"] == tmp_path / "b.new.txt"
        assert read_texts(tmp_path) == {"a.txt": text, "b.txt": "edited", "b.new.txt": text, "d.txt": "edited"}


def test_update_outputs_adopts_only_identical_files_without_manifest(tmp_path):
    (tmp_path / "a.txt").write_text("1")
    (tmp_path / "b.txt").write_text("of release 0.1")
    update_texts(tmp_path, {"a.txt": "1", "b.txt": "1"})
    update_texts(tmp_path, {"a.txt": "2", "b.txt": "2"})
    assert read_texts(tmp_path) == {"a.txt": "2", "b.txt": "of release 0.1", "b.new.txt": "2"}


def test_update_outputs_ignores_manifest_paths_outside_directory(tmp_path):
    user_path = tmp_path / "notes.txt"
    user_path.touch()
    (tmp_path / "run").mkdir()
    checksums = dict.fromkeys(["../notes.txt", str(user_path)], hashlib.sha256().hexdigest())
    (tmp_path / "run" / DIRECTORY_MANIFEST_NAME).write_text(json.dumps({"sha256": checksums}))
    update_texts(tmp_path / "run", {})
    assert user_path.exists()


def test_update_outputs_completes_renames_before_signal_takes_effect(tmp_path, monkeypatch):
    def move_and_signal(source, target):
        os.rename(source, target)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(shutil, "move", move_and_signal)
    with pytest.raises(KeyboardInterrupt), InterruptHandler():
        update_texts(tmp_path, {"a.txt": "1", "b.txt": "1"})
    assert read_texts(tmp_path) == {"a.txt": "1", "b.txt": "1"}
