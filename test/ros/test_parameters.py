import pytest

from critcam_ros import InputError
from critcam_ros.ros.parameters import NodeParameters, resolve_parameters


def test_overrides_take_precedence_over_params_file_and_its_preset(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("/**:\n  ros__parameters: {preset: sfm, min_overlap: 0.5, max_interval: 2, graph: off}\n")
    values = resolve_parameters({"params_file": str(path), "max_interval": "1e0"}, "/drone/critcam")
    parameters = NodeParameters().with_values(values)
    assert (parameters.min_overlap, parameters.max_interval, parameters.graph) == (0.5, 1.0, "off")
    assert parameters.min_baseline > NodeParameters().min_baseline


def test_misspelt_name_in_params_file_is_reported_with_suggestion(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("recrod: runs\n")
    with pytest.raises(InputError, match=r"params\.yaml.*did you mean 'record'"):
        resolve_parameters({"params_file": str(path)}, "/critcam")
