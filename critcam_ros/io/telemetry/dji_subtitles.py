"""GPS, gimbal angles and focal length from the subtitles that DJI aircraft write in or beside a video."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np

from critcam_ros.io.gps import GpsFix, TimedFix
from critcam_ros.io.telemetry.log import TelemetryLog
from critcam_ros.sensors.samples import OrientationSample

MAX_REPEAT_NS = 500_000_000  # there is a cue for each frame, but the receiver updates only a few times a second
MAX_GIMBAL_PERIOD_NS = 200_000_000  # sparser angles cannot be interpolated through a pan
FOCAL_LENGTH_RANGE_MM = (8.0, 2000.0)
_METRES_PER_DEGREE = 111_320
_MIN_PRECISE_DECIMAL_COUNT = 5  # with fewer decimals, rounding exceeds the receiver's error
_CUE_TIMING = re.compile(r"^[ \t]*(\d{1,3}):(\d\d?):(\d\d?)(?:[,.](\d{1,9}))?[ \t]*-->.*", re.MULTILINE)
# The look-aheads reject 47,5 and 4.7e1 instead of reading them as 47 and 4.7.
_NUMBER = r"([-+]?\d{1,6}(?:\.\d+)?)(?![.\d]|e[-+]?\d)"
_ASSIGNED_NUMBER = r"\s*[:=]\s*" + _NUMBER + r"(?!,\d)"
_LATITUDE = re.compile("latitude" + _ASSIGNED_NUMBER + r"\s*[],]")
_LONGITUDE = re.compile("longt?itude" + _ASSIGNED_NUMBER + r"\s*[],]")
_COORDINATE_TUPLE = re.compile(rf"(?:gps|rtk)\s*\(\s*{_NUMBER}\s*,\s*{_NUMBER}\s*(?:,\s*{_NUMBER}\s*(m?)\s*)?\)")
# In order of preference: above sea level, then above the take-off point.
_ALTITUDE_PATTERNS = [
    *(re.compile(name + _ASSIGNED_NUMBER) for name in ("abs_alt", "altitude", "rel_alt", "barometer", r"\bhb")),
    re.compile(r"\bh[\s=:]\s*" + _NUMBER + "m"),
]
_FOCAL_LENGTH = re.compile("focal_len" + _ASSIGNED_NUMBER)
_DIGITAL_ZOOM = re.compile("dzoom_ratio" + _ASSIGNED_NUMBER)
_GIMBAL_ANGLES = [re.compile(f"gb_{name}{_ASSIGNED_NUMBER}") for name in ("yaw", "pitch", "roll")]

Cue = tuple[int, str]  # the start in nanoseconds, and the text


def split_cues(text: str) -> Iterator[Cue]:
    """Yield the cues of a SubRip file."""
    _, *fields = _CUE_TIMING.split(text)
    for hours, minutes, seconds, fraction, cue_text in zip(*[iter(fields)] * 5, strict=True):
        whole_seconds = (int(hours) * 60 + int(minutes)) * 60 + int(seconds)
        yield whole_seconds * 10**9 + int((fraction or "").ljust(9, "0")), cue_text


def parse_cues(cues: Iterable[Cue]) -> TelemetryLog:
    """Return the telemetry in the cues, which may be in any order. It is empty for ordinary subtitles."""
    log = TelemetryLog()
    orientations = []
    for time_ns, cue_text in sorted(cues, key=itemgetter(0)):
        text = cue_text.lower().replace("\N{MINUS SIGN}", "-")
        if (fix := _parse_fix(text)) and not (log.fixes and _is_repetition(log.fixes[-1], time_ns, fix)):
            log.fixes.append((time_ns, fix))
        if "focal_len" in text:
            focal_mm = _parse_focal_length_mm(text)
            if not log.focal_lengths_mm or focal_mm != log.focal_lengths_mm[-1][1]:
                log.focal_lengths_mm.append((time_ns, focal_mm))
        angles_deg = [float(match[1]) for pattern in _GIMBAL_ANGLES if (match := pattern.search(text))]
        if len(angles_deg) == len(_GIMBAL_ANGLES) and any(angles_deg):  # zeros stand for no data
            orientations.append((time_ns, *OrientationSample.from_gimbal_angles(time_ns, *angles_deg).orientation))
    if len(orientations) > 1 and np.median(np.diff(np.array(orientations)[:, 0])) <= MAX_GIMBAL_PERIOD_NS:
        log.orientations = np.array(orientations)
    return log


def _is_repetition(previous: TimedFix, time_ns: int, fix: GpsFix) -> bool:
    previous_ns, previous_fix = previous
    has_same_position = (fix.latitude, fix.longitude) == (previous_fix.latitude, previous_fix.longitude)
    return has_same_position and time_ns - previous_ns < MAX_REPEAT_NS


def _parse_focal_length_mm(cue_text: str) -> float | None:
    """Return the 35 mm equivalent; None under digital zoom, which only some models include in the value."""
    match = _FOCAL_LENGTH.search(cue_text)
    zoom = _DIGITAL_ZOOM.search(cue_text)
    if not match or (zoom and float(zoom[1]) not in (1, 10_000)):
        return None
    focal_mm = float(match[1])
    if "." not in match[1] and focal_mm >= 100:  # older models write tenths: 240 for 24.00
        focal_mm /= 10
    return focal_mm if FOCAL_LENGTH_RANGE_MM[0] <= focal_mm <= FOCAL_LENGTH_RANGE_MM[1] else None


def _parse_fix(cue_text: str) -> GpsFix | None:
    if not (coordinates := _find_coordinates(cue_text)):
        return None
    latitude, longitude = map(float, coordinates)
    altitude = next((float(match[1]) for pattern in _ALTITUDE_PATTERNS if (match := pattern.search(cue_text))), None)
    fix = GpsFix.from_coordinates(latitude, longitude, altitude)
    decimal_count = max(len(number.partition(".")[2]) for number in coordinates)
    if fix and decimal_count < _MIN_PRECISE_DECIMAL_COUNT:
        return replace(fix, sigma_m=_METRES_PER_DEGREE / 10**decimal_count / 2)
    return fix


def _find_coordinates(cue_text: str) -> tuple[str, str] | None:
    """Return the texts of the latitude and the longitude."""
    if (latitude := _LATITUDE.search(cue_text)) and (longitude := _LONGITUDE.search(cue_text)):
        return latitude[1], longitude[1]
    if not (match := _COORDINATE_TUPLE.search(cue_text)):
        return None
    # GPS(longitude, latitude, satellites), but GPS(latitude, longitude, 0.0M) on the Matrice 300.
    is_latitude_first = abs(float(match[2])) > 90 or (match[4] and abs(float(match[1])) <= 90)
    return (match[1], match[2]) if is_latitude_first else (match[2], match[1])
