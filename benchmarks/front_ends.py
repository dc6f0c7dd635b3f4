"""The speed baselines: the feature front ends of two SLAM designs, on OpenCV."""

import cv2
import numpy as np

from critcam_ros import Camera

MAX_CORNER_COUNT = 150
MIN_CORNER_DISTANCE_PX = 30
MAX_ROUND_TRIP_ERROR_PX = 0.5
ORB_FEATURE_COUNT = 1000
MIN_MATCH_COUNT = 8


class VinsFrontEnd:
    """Tracks corners forwards and backwards at full resolution, and replaces the lost ones on each frame."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._previous_image: np.ndarray | None = None
        self._points = np.empty((0, 2), np.float32)

    def process(self, image: np.ndarray, stamp_ns: int) -> np.ndarray:
        """Return the (n, 3) bearings of the corners."""
        grey = _convert_to_grey(image)
        if len(self._points):
            self._points = self._track_points(grey)
        if missing_count := MAX_CORNER_COUNT - len(self._points):
            mask = np.full_like(grey, 255)
            for point in self._points.astype(int).tolist():
                cv2.circle(mask, point, MIN_CORNER_DISTANCE_PX, 0, cv2.FILLED)
            corners = cv2.goodFeaturesToTrack(grey, missing_count, 0.01, MIN_CORNER_DISTANCE_PX, mask=mask)
            if corners is not None:
                self._points = np.vstack([self._points, corners[:, 0]])
        self._previous_image = grey
        return self._camera.unproject(self._points)

    def _track_points(self, grey: np.ndarray) -> np.ndarray:
        previous = self._previous_image
        forward_points, forward_status, _ = cv2.calcOpticalFlowPyrLK(previous, grey, self._points, None, maxLevel=3)
        backward_points, backward_status, _ = cv2.calcOpticalFlowPyrLK(
            grey, previous, forward_points, self._points.copy(), maxLevel=1, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        is_tracked = (forward_status * backward_status)[:, 0].astype(bool)
        return forward_points[is_tracked & (np.hypot(*(backward_points - self._points).T) <= MAX_ROUND_TRIP_ERROR_PX)]


class OrbFrontEnd:
    """Matches ORB features to those of the previous frame, and estimates an essential matrix."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._detector = cv2.ORB_create(ORB_FEATURE_COUNT)
        self._matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
        self._features: tuple = ((), None)

    def process(self, image: np.ndarray, stamp_ns: int) -> np.ndarray | None:
        """Return the (3, 3) essential matrix, or None if the matches are too few or degenerate."""
        previous_keypoints, previous_descriptors = self._features
        keypoints, descriptors = self._features = self._detector.detectAndCompute(_convert_to_grey(image), None)
        matches = self._matcher.match(previous_descriptors, descriptors) if previous_keypoints and keypoints else ()
        if len(matches) < MIN_MATCH_COUNT:
            return None
        previous_pixels = np.array([previous_keypoints[match.queryIdx].pt for match in matches])
        pixels = np.array([keypoints[match.trainIdx].pt for match in matches])
        try:
            return cv2.findEssentialMat(previous_pixels, pixels, self._camera.matrix)[0]
        except cv2.error:  # OpenCV 5 asserts on a degenerate sample, as a static camera gives
            return None


def _convert_to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
