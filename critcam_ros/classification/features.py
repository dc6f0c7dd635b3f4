"""Compute the classifier's features from correspondences. docs/method.md defines them; model files fix their names."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from critcam_ros.camera.model import Camera
from critcam_ros.frontend.alignment import Matches
from critcam_ros.frontend.motion_segmentation import (
    describe_history,
    describe_hulls,
    describe_layout,
    estimate_scene_baseline,
    gather_history,
    segment_motion,
)
from critcam_ros.frontend.point_kernels import compute_extent
from critcam_ros.frontend.segmentation_kernels import convert_to_axial
from critcam_ros.frontend.view import View
from critcam_ros.geometry.plane_fit import fit_plane
from critcam_ros.geometry.robust import (
    apply_threshold,
    compute_median,
    compute_quantile,
    compute_quartiles,
    compute_robust_weights,
)
from critcam_ros.geometry.rotation_fit import IntrinsicsFit, fit_intrinsics, fit_rotation
from critcam_ros.geometry.rotations import compute_angle_deg
from critcam_ros.geometry.similarity_fit import fit_similarity
from critcam_ros.geometry.two_view import TwoViewGeometry, solve_two_view

SCREENING_FEATURES = (
    *("rotation_deg", "parallax_low", "parallax", "parallax_high", "parallax_px", "parallax_over_slack", "pixel"),
    *("plane_baseline", "plane_baseline_over_slack", "plane_gain", "off_plane", "off_plane_px", "support", "count"),
    *("swing", "plane_ahead_low", "plane_ahead_high", "lens_sigma", "extent", "coverage", "image_fixed_fraction"),
    *(
        "image_fixed_extent",
        "near_parallax_px",
        "near_off_plane_px",
        "plane_fraction",
        "parallax_extent",
        "non_similarity_px",
    ),
)
SOLVED_FEATURES = (
    *("R", "R_mean", "K", "V", "S", "D", "baseline", "baseline_low", "baseline_over_slack", "turn_baseline"),
    *("significance", "significance_low", "acceptance", "noise_px", "forward", "relief"),
    *("lens_parallax_low", "lens_parallax", "lens_parallax_high", "lens_share", "lens_surprise", "lens_over_slack"),
    *("lens_parallax_over_noise", "lens_parallax_low_over_noise", "lens_over_plane", "lens_over_sweep"),
    *("shutter_parallax", "shutter_share", "baseline_high", "near_extent"),
    *("warp_parallax_low_px", "warp_parallax_px", "near_warp_parallax_px", "warp_over_noise", "warp_over_baseline"),
    *("warp_fraction", "zoom", "static_parallax_px", "static_parallax_fraction", "rigid_fraction"),
    *("scene_baseline", "static_fraction", "near_baseline", "near_fraction", "far_fraction", "intermediate_fraction"),
    *("scene_count", "scene_extent", "background_extent", "enclosed_fraction", "depth_nonplanarity", "depth_roughness"),
    *("history_residual_px", "history_near_residual_px", "history_residual_over_parallax"),
    *("history_first_baseline", "history_last_baseline", "history_straightness"),
    *("enclosed_background_fraction", "background_height", "scene_depth_spread"),
    *("sharpness_ratio", "scene_tracked_ratio"),
    *("static_hull", "scene_hull", "outside_dynamic_fraction", "outside_lost_fraction"),
)
NOISE_FLOOR_PX = 0.03
MIN_MINORITY_PARALLAX_PX = 3.0
NEAR_QUANTILE = 0.87  # the near scene may be a small part of the view
MAX_PURE_ROTATION_RESIDUAL_PX = 0.3
TYPICAL_FOCAL_SIGMA_FRACTION = 0.15  # the intrinsics prior is a worst case; the covariance uses the typical error


class PairFeatures:
    """The features of two matched views, added to `values` in stages of increasing cost.

    The stages are a rotation fit (the constructor), `compute_screening_features`, `estimate_pose` and `solve`.

    Args:
        readout_rotation_rad: A bound on the rotation during one frame's readout; None if the rate is unknown.
    """

    def __init__(self, first: View, second: View, matches: Matches, readout_rotation_rad: float | None = None) -> None:
        self._all_matches = matches
        self._views = first, second
        self.matches = matches = matches.exclude_image_fixed()
        self.pose: TwoViewGeometry | None = None  # set by `estimate_pose`
        self.geometry: TwoViewGeometry | None = None  # `pose`, once `values` has all SOLVED_FEATURES
        self._pixel_count = first.content_pixel_count
        if matches.corner_count == len(matches):
            self.first_bearings = first.corner_bearings.take(matches.corner_indices, 0)
        else:
            self.first_bearings = first.camera.unproject(matches.first)
        self.second_bearings = second.camera.unproject(matches.second)
        self._camera = second.camera
        self._pixel_angle_rad = 1 / second.camera.focal
        self._noise_floor_rad = NOISE_FLOOR_PX * self._pixel_angle_rad
        self._rotation_fit = fit_rotation(
            self.first_bearings, self.second_bearings, matches.plane_mask, self._noise_floor_rad
        )
        self.rotation = self._rotation_fit.rotation
        angle_rad = _compute_weighted_angle_rad(self.rotation)
        if readout_rotation_rad is None:  # assume that a pair with a large rotation was captured while rotating
            readout_rotation_rad = 0.3 * min(angle_rad, 0.1)
        self.readout_rotation_rad = readout_rotation_rad
        # The parallax that a pure rotation can show, from the focal length's error, rolling shutter and one pixel.
        self._rotation_error_bound_rad = (
            self._camera.intrinsics_sigmas[0] * angle_rad + readout_rotation_rad / 2 + self._pixel_angle_rad
        )
        parallax_low, parallax, parallax_high = self._compute_residual_quartiles(self._rotation_fit.squared_residuals)
        self.values = {
            "rotation_deg": compute_angle_deg(self.rotation),
            "swing": angle_rad,
            "parallax_low": parallax_low,
            "parallax": parallax,
            "parallax_high": parallax_high,
            "parallax_px": parallax / self._pixel_angle_rad,
            "parallax_over_slack": parallax / self._rotation_error_bound_rad,
            "pixel": self._pixel_angle_rad,
            "support": matches.tracked_ratio,
            "count": len(matches),
        }

    @property
    def is_pure_rotation(self) -> bool:
        """Whether a rotation explains three quarters of the points to within the noise."""
        return self.values["parallax_high"] < MAX_PURE_ROTATION_RESIDUAL_PX * self._pixel_angle_rad

    @property
    def has_minority_parallax(self) -> bool:
        """Whether few points have all the parallax. Only a solve tells near ground from a moving object."""
        values = self.values
        return values["near_parallax_px"] > max(MIN_MINORITY_PARALLAX_PX, 5 * values["parallax_px"])

    @cached_property
    def intrinsics_fit(self) -> IntrinsicsFit:
        """The rotation, refitted with the intrinsics and the rolling shutter free under priors."""
        return fit_intrinsics(
            self.first_bearings,
            self.second_bearings,
            self._rotation_fit,
            self._camera,
            self.readout_rotation_rad,
            self._noise_floor_rad,
        )

    def copy_with_camera(self, camera: Camera) -> PairFeatures:
        """Return the first stage for the same pixels, as if both views had the intrinsics `camera`."""
        first, second = (replace(view, camera=camera) for view in self._views)
        readout_rotation_rad = self.readout_rotation_rad * self._camera.focal / camera.focal
        return PairFeatures(first, second, self._all_matches, readout_rotation_rad)

    def compute_screening_features(self) -> None:
        """Complete SCREENING_FEATURES with a plane-induced homography, which shows what a rotation does not explain."""
        values = self.values
        if "off_plane" in values:
            return
        weights = compute_robust_weights(
            self._rotation_fit.squared_residuals, 16 * values["parallax"] ** 2, self.matches.plane_mask
        )
        plane = fit_plane(self.first_bearings, self.second_bearings, self.rotation, weights)
        self._plane_homography = plane.homography
        plane_residual_rad = self._compute_median_residual(plane.squared_residuals)
        values.update(
            plane_baseline=plane.baseline,
            plane_ahead_low=plane.axial_baseline_bounds[0],
            plane_ahead_high=plane.axial_baseline_bounds[1],
            plane_baseline_over_slack=plane.baseline / self._rotation_error_bound_rad,
            plane_gain=values["parallax"] / plane_residual_rad,
            off_plane=plane_residual_rad,
            off_plane_px=plane_residual_rad / self._pixel_angle_rad,
            near_off_plane_px=self._compute_quantile_px(plane.squared_residuals, NEAR_QUANTILE),
            near_parallax_px=self._compute_quantile_px(self._rotation_fit.squared_residuals, NEAR_QUANTILE),
            lens_sigma=self._camera.intrinsics_sigmas[0],
        )
        self._add_coverage_features()
        squared_residuals_px = fit_similarity(self.matches.first, self.matches.second, self.matches.plane_mask)
        values["non_similarity_px"] = math.sqrt(compute_quantile(squared_residuals_px, 0.7))

    def estimate_pose(self) -> bool:
        """Set `pose`, and add the baseline's quartiles and the noise. Return whether a relative pose was found."""
        if self.pose is not None:
            return True
        self.compute_screening_features()
        focal_sigma = TYPICAL_FOCAL_SIGMA_FRACTION * self._camera.intrinsics_sigmas[0]
        self.pose = pose = solve_two_view(
            self.first_bearings,
            self.second_bearings,
            self._pixel_angle_rad,
            focal_sigma,
            self._plane_homography,
            NOISE_FLOOR_PX,
        )
        if pose is None:
            return False
        self._inverse_depths = convert_to_axial(pose.inverse_depths, self.first_bearings)
        baseline_low, baseline, baseline_high = compute_quartiles(self._inverse_depths, pose.inliers)
        self.values.update(
            baseline_low=baseline_low,
            baseline=baseline,
            baseline_high=baseline_high,
            scene_baseline=estimate_scene_baseline(self._inverse_depths, pose.inliers),
            noise_px=pose.noise_rad / self._pixel_angle_rad,
        )
        return True

    def solve(self) -> None:
        """Set `geometry` and complete SOLVED_FEATURES, unless there is no relative pose."""
        self.geometry = geometry = self.pose if self.estimate_pose() else None
        if geometry is not None:
            self._add_structure_features(geometry)
            self._add_intrinsics_features(geometry.noise_rad)
            self._add_segmentation_features(geometry)
            first, second = self._views
            self.values["sharpness_ratio"] = min(first.sharpness, second.sharpness) / max(
                first.sharpness, second.sharpness
            )

    def _add_coverage_features(self) -> None:
        """Add the features of where in the image the matches and their parallax lie."""
        matches = self.matches
        pixel_count = self._pixel_count
        extent = compute_extent(matches.first)
        visible_extent = pixel_count if matches.visible_points is None else compute_extent(matches.visible_points)
        fixed_mask = self._all_matches.image_fixed_mask
        fixed_count = 0 if fixed_mask is None else np.count_nonzero(fixed_mask)
        fixed_extent = compute_extent(self._all_matches.first, fixed_mask) if fixed_count else 0.0
        has_parallax, _ = apply_threshold(
            self._rotation_fit.squared_residuals, (0.9 * self.values["parallax_high"]) ** 2
        )
        self.values.update(
            extent=extent / pixel_count,
            coverage=extent / (visible_extent + 1),
            image_fixed_fraction=fixed_count / len(self._all_matches),
            image_fixed_extent=fixed_extent / pixel_count,
            plane_fraction=np.count_nonzero(matches.plane_mask) / len(matches),
            parallax_extent=compute_extent(matches.first, has_parallax) / pixel_count,
        )

    def _add_segmentation_features(self, geometry: TwoViewGeometry) -> None:
        """Add the features of the motion segmentation, and of the static points' parallax that no lens explains."""
        history_bearings = gather_history(self.matches, len(self._views[0].corners), self._camera)
        segmentation = segment_motion(self.first_bearings, geometry, history_bearings)
        self.values.update(describe_layout(segmentation, self.matches.first, self._pixel_count))
        self.values.update(describe_history(segmentation, geometry, self._pixel_angle_rad))
        self.values.update(describe_hulls(segmentation, self.matches, self._pixel_count))
        scene_count = self.values["scene_count"]
        lost_count = len(self.matches) * (1 / self.matches.tracked_ratio - 1)
        self.values.update(
            scene_baseline=estimate_scene_baseline(self._inverse_depths, segmentation.static_mask),
            scene_tracked_ratio=scene_count / (scene_count + lost_count + 1e-9),
        )
        squared_residuals = self.intrinsics_fit.warp_squared_residuals
        min_squared_parallax = (0.7 * self._pixel_angle_rad) ** 2
        _, parallax_count = apply_threshold(squared_residuals, min_squared_parallax)
        _, static_parallax_count = apply_threshold(squared_residuals, min_squared_parallax, segmentation.static_mask)
        self.values.update(
            static_parallax_px=self._compute_quantile_px(squared_residuals, NEAR_QUANTILE, segmentation.static_mask),
            static_parallax_fraction=static_parallax_count / len(squared_residuals),
            rigid_fraction=static_parallax_count / (parallax_count + 1),
        )

    def _add_structure_features(self, geometry: TwoViewGeometry) -> None:
        """Add the features of the triangulated points and their uncertainty ellipsoids."""
        values = self.values
        baseline = values["baseline"]
        is_near, _ = apply_threshold(self._inverse_depths, baseline, geometry.inliers)
        z_scores = geometry.inverse_depth_z_scores
        values.update(
            geometry.metrics,
            near_extent=compute_extent(self.matches.first, is_near) / self._pixel_count,
            baseline_over_slack=baseline / self._rotation_error_bound_rad,
            turn_baseline=baseline / (_compute_weighted_angle_rad(geometry.rotation) + 0.01),
            significance=compute_median(z_scores, geometry.inliers),
            significance_low=compute_quantile(z_scores, 0.2, geometry.inliers),
            acceptance=np.count_nonzero(geometry.inliers) / len(self.matches),
            forward=abs(geometry.translation.item(2)),
            relief=values["off_plane"] / geometry.noise_rad,
        )

    def _add_intrinsics_features(self, noise_rad: float) -> None:
        """Add the features of the parallax that remains after `intrinsics_fit`."""
        values = self.values
        fit = self.intrinsics_fit
        parallax_low, parallax, parallax_high = self._compute_residual_quartiles(fit.squared_residuals)
        free_shutter_parallax = self._compute_median_residual(fit.free_shutter_squared_residuals)
        values.update(
            lens_parallax_low=parallax_low,
            lens_parallax=parallax,
            lens_parallax_high=parallax_high,
            lens_share=parallax / values["parallax"],
            lens_surprise=fit.prior_mahalanobis_distance,
            lens_parallax_over_noise=parallax / noise_rad,
            lens_parallax_low_over_noise=parallax_low / noise_rad,
            lens_over_slack=parallax / self._rotation_error_bound_rad,
            lens_over_plane=parallax / values["off_plane"],
            lens_over_sweep=parallax / (self.readout_rotation_rad + 0.003),
            shutter_parallax=free_shutter_parallax,
            shutter_share=free_shutter_parallax / parallax,
        )
        warp_parallax_low, warp_parallax, _ = self._compute_residual_quartiles(fit.warp_squared_residuals)
        values.update(
            warp_parallax_low_px=warp_parallax_low / self._pixel_angle_rad,
            warp_parallax_px=warp_parallax / self._pixel_angle_rad,
            near_warp_parallax_px=self._compute_quantile_px(fit.warp_squared_residuals, NEAR_QUANTILE),
            warp_over_noise=warp_parallax / noise_rad,
            warp_over_baseline=warp_parallax / (values["scene_baseline"] + 1e-3),
            warp_fraction=warp_parallax / parallax,
            zoom=abs(fit.log_zoom),
        )

    def _compute_quantile_px(
        self, squared_residuals: np.ndarray, fraction: float, mask: np.ndarray | None = None
    ) -> float:
        squared_residual = compute_quantile(squared_residuals, fraction, mask)
        return math.sqrt(squared_residual + self._noise_floor_rad**2) / self._pixel_angle_rad

    def _compute_residual_quartiles(self, squared_residuals: np.ndarray) -> list[float]:
        return [math.sqrt(quartile + self._noise_floor_rad**2) for quartile in compute_quartiles(squared_residuals)]

    def _compute_median_residual(self, squared_residuals: np.ndarray) -> float:
        return math.sqrt(compute_median(squared_residuals) + self._noise_floor_rad**2)


def _compute_weighted_angle_rad(rotation: np.ndarray) -> float:
    """Return the rotation angle with roll weighted by 0.2, as a focal length error does not affect roll."""
    optical_axis_angle_rad = math.acos(min(1.0, max(-1.0, rotation.item(2, 2))))
    return 0.8 * optical_axis_angle_rad + 0.2 * math.radians(compute_angle_deg(rotation))
