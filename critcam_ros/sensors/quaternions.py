"""Unit quaternions (x, y, z, w) as tuples: for one rotation, this is several times faster than NumPy."""

from __future__ import annotations

import math

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]
IDENTITY: Quaternion = (0.0, 0.0, 0.0, 1.0)
_MIN_LINEAR_COSINE = 1 - 1e-12  # between two quaternions, from which linear interpolation is exact to rounding


def multiply(first: Quaternion, second: Quaternion) -> Quaternion:
    """Return the Hamilton product: the rotation `second`, followed by `first`."""
    ax, ay, az, aw = first
    bx, by, bz, bw = second
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def invert(quaternion: Quaternion) -> Quaternion:
    """Return the inverse rotation."""
    x, y, z, w = quaternion
    return (-x, -y, -z, w)


def rotate(quaternion: Quaternion, vector: Vector) -> Vector:
    """Return the rotated vector."""
    return multiply(multiply(quaternion, (*vector, 0.0)), invert(quaternion))[:3]


def from_vector(vector: Vector) -> Quaternion:
    """Return the quaternion of an axis-angle vector in radians."""
    x, y, z = vector
    angle = math.hypot(x, y, z)
    scale = math.sin(angle / 2) / angle if angle else 0.5
    return (x * scale, y * scale, z * scale, math.cos(angle / 2))


def to_vector(quaternion: Quaternion) -> Vector:
    """Return the axis-angle vector, of at most pi radians."""
    x, y, z, w = quaternion
    sine = math.hypot(x, y, z)
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
    return (x * scale, y * scale, z * scale)


def normalize(quaternion: Quaternion) -> Quaternion | None:
    """Return the quaternion scaled to unit norm, or None if it is too far from that to be a rotation."""
    x, y, z, w = quaternion
    norm = math.hypot(x, y, z, w)
    return (x / norm, y / norm, z / norm, w / norm) if 0.9 < norm < 1.1 else None


def interpolate(first: Quaternion, second: Quaternion, fraction: float) -> Quaternion:
    """Return the spherical interpolation from `first` at 0 to `second` at 1; it extrapolates beyond."""
    ax, ay, az, aw = first
    bx, by, bz, bw = second
    cosine = ax * bx + ay * by + az * bz + aw * bw
    a = 1 - fraction
    b = fraction
    if abs(cosine) < _MIN_LINEAR_COSINE:
        angle = math.acos(abs(cosine))
        sine = math.sin(angle)
        a = math.sin(a * angle) / sine
        b = math.sin(b * angle) / sine
    if cosine < 0:  # -second is the same rotation, by the shorter arc
        b = -b
    return (a * ax + b * bx, a * ay + b * by, a * az + b * bz, a * aw + b * bw)
