from dataclasses import replace

import numpy as np

from critcam_ros.networks.depth.triangulation import select_sources, triangulate_flow

from support.rendered_depths import compute_true_depths, make_posed_images


def test_triangulation_recovers_metric_depths_of_rendered_scene(sequence):
    images = make_posed_images(sequence)
    depths, sigmas = triangulate_flow(images[3], [images[index] for index in select_sources(images, 3)])
    is_precise = sigmas < 0.1
    assert is_precise.mean() > 0.5
    assert np.nanmedian(np.abs(depths / compute_true_depths(sequence, 3) - 1)[is_precise]) < 0.03


def test_triangulation_gives_no_point_on_masked_pixels(sequence):
    images = make_posed_images(sequence)
    static_mask = np.ones((144, 192), bool)
    static_mask[80:] = False
    sigmas = triangulate_flow(replace(images[3], static_mask=static_mask), [images[4]]).relative_sigmas
    assert np.isinf(sigmas[80:]).all()
    assert np.isfinite(sigmas[:80]).any()


def test_source_selection_omits_neighbour_without_baseline(sequence):
    images = make_posed_images(sequence)[:3]
    images[1] = replace(images[1], centre=images[0].centre)
    assert select_sources(images, 0) == [2]
