import numpy as np
import pytest

from critcam_ros.ros.diagnostics.frame_loss import FrameLossEstimator

from support.node_harness import START_NS


@pytest.mark.parametrize("loss_fraction", [0.0, 0.1, 0.6])
def test_estimator_counts_lost_frames_with_jittered_stamps(loss_fraction):
    rng = np.random.default_rng(1)
    estimator = FrameLossEstimator()
    received_mask = rng.random(3000) >= loss_fraction
    for index in np.flatnonzero(received_mask):
        estimator.add_stamp(START_NS + int(33e6 * (index + rng.uniform(-0.15, 0.15))))
        if estimator.received_count % 30 == 0:
            estimator.estimate_loss()
    assert estimator.lost_count == pytest.approx(np.count_nonzero(~received_mask), rel=0.1, abs=3)


def test_estimator_counts_no_loss_for_pause_loop_or_repeated_stamps():
    estimator = FrameLossEstimator()
    for index in (*range(20), *range(900, 920), *range(20), *[19] * 20):
        estimator.add_stamp(index * 10**8)
    assert estimator.estimate_loss() == 0
    assert estimator.lost_count == 0
