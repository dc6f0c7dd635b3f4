import numpy as np
import pytest
from nav_msgs.msg import Path
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import Image
from visualization_msgs.msg import Marker, MarkerArray

from critcam_ros import Decision, judge_pair
from critcam_ros.classification.verdict import Verdict
from critcam_ros.pose_graph.view_synthesis import Regions
from critcam_ros.ros.diagnostics.advice import PURE_ROTATION
from critcam_ros.ros.visualization.markers import ORIGIN_POSE, make_marker_array
from critcam_ros.ros.visualization.overlay import FIXED_REGION_COLOUR, OVERLAY_WIDTH_PX, VERDICT_COLOURS, draw_overlay
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.stamps import format_stamp, get_stamp_ns

from support.node_harness import encode_sequence, get_accepted_indices, make_header


def get_xyz(point):
    return np.array([point.x, point.y, point.z])


def test_markers_show_true_translation_and_ellipsoids_along_viewing_rays(camera):
    sequence = render_sequence("sideways", 3, frames=13, camera=camera, speed=0.008, texture="blocks")
    first_image, *_, last_image = sequence.frames()
    estimate = judge_pair(first_image, last_image, camera)
    markers = make_marker_array(make_header(0), camera, Verdict.GOOD, estimate, ORIGIN_POSE, []).markers
    ground_truth = sequence.truth
    world_translation = ground_truth.centres[-1] - ground_truth.centres[0]
    translation = ORIGIN_POSE.rotation @ ground_truth.orientations[0].T @ world_translation
    apex = get_xyz(next(marker for marker in markers if marker.ns == "frame").points[0])
    assert apex @ translation / np.linalg.norm(apex) / np.linalg.norm(translation) > 0.98
    assert np.linalg.norm(apex) == pytest.approx(sequence.truth.compute_baseline_ratio(0, 12), rel=0.4)
    ellipsoids = [marker for marker in markers if marker.type == Marker.SPHERE]
    assert len(ellipsoids) >= 20
    cosines = []
    for marker in ellipsoids:
        quaternion = marker.pose.orientation
        ray = get_xyz(marker.pose.position) - apex / 2
        major_axis = Rotation.from_quat([*get_xyz(quaternion), quaternion.w]).as_matrix()[:, 2]
        cosines.append(abs(major_axis @ ray) / np.linalg.norm(ray))
    assert np.median(cosines) > 0.98


@pytest.mark.parametrize("shape", [(240, 320), (370, 208), (70, 1100)])
def test_overlay_has_bounded_size_and_tints_fixed_region_at_any_aspect_ratio(shape):
    fixed_mask = np.zeros(shape, bool)
    fixed_mask[: shape[0] // 2] = True
    decision = Decision(0, 0, verdict=Verdict.ROTATION, overlap=0.8)
    regions = Regions(fixed_mask, np.zeros(shape, bool))
    overlay = draw_overlay(np.zeros(shape, np.uint8), decision, PURE_ROTATION, regions=regions)
    assert overlay.shape[1] == OVERLAY_WIDTH_PX
    assert overlay.nbytes < 500_000
    assert tuple(overlay[0, 0]) == VERDICT_COLOURS[Verdict.ROTATION]
    assert tuple(overlay[25, OVERLAY_WIDTH_PX // 2]) == tuple(channel // 2 for channel in FIXED_REGION_COLOUR)


def test_display_publishes_all_topics_without_changing_decisions(harness, frames, camera):
    expected = harness.start_node(overlay_rate=60).connect_camera().play_messages(encode_sequence(frames), camera)
    overlays = harness.collect_messages(Image, "critcam/overlay")
    marker_arrays = harness.collect_messages(MarkerArray, "critcam/markers")
    paths = harness.collect_messages(Path, "critcam/path")
    assert harness.set_parameter("graph", "observe").successful
    harness.call_service("reset")
    decisions = []
    for message in encode_sequence(frames + frames[-1:] * 200):
        decisions += harness.play_messages([message], camera)
        harness.spin_for(0.02)
        if len(decisions) > len(frames) and overlays and marker_arrays and paths and len(paths[-1].poses) >= 3:
            break
    assert "failed" not in harness.log
    for column in ("action", "probability"):
        assert [row[column] for row in decisions[: len(frames)]] == [row[column] for row in expected]
    path_stamps = [format_stamp(get_stamp_ns(pose)) for pose in paths[-1].poses]
    assert len(path_stamps) >= 3
    # A subset, because the graph drops keyframes while its thread is busy.
    assert set(path_stamps) <= {decisions[index]["stamp"] for index in get_accepted_indices(decisions)}
    assert overlays[-1].width == OVERLAY_WIDTH_PX
    visible_markers = [marker for marker in marker_arrays[-1].markers if marker.action == Marker.ADD]
    assert {marker.ns for marker in visible_markers} >= {"reference", "frame", "keyframes"}
    assert {marker.header.frame_id for marker in visible_markers} == {paths[-1].header.frame_id} == {"critcam"}
