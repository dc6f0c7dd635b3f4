"""The text form of a camera's mounting."""

from __future__ import annotations

import math

from critcam_ros.errors import InputError

# The optical frame in a body frame with x forward, y left and z up. Looking down, the image's top is forward.
MOUNT_QUATERNIONS = {"forward": (-0.5, 0.5, -0.5, 0.5), "down": (math.sqrt(0.5), -math.sqrt(0.5), 0.0, 0.0)}


def parse_mounting(text: str) -> tuple[tuple[float, float, float], tuple[float, float, float, float]]:
    """Return the position in metres and the unit quaternion of `[x y z] forward|down` or `x y z qx qy qz qw`."""
    tokens: list[str | float] = [*text.replace(",", " ").split()]
    if tokens and (quaternion := MOUNT_QUATERNIONS.get(str(tokens[-1]))):
        tokens = [*(tokens[:-1] or (0.0, 0.0, 0.0)), *quaternion]
    error = InputError("expected `[x y z] forward|down` or `x y z qx qy qz qw` of unit norm")
    try:
        x, y, z, qx, qy, qz, qw = map(float, tokens)
    except ValueError:
        raise error from None
    norm = math.hypot(qx, qy, qz, qw)
    if not (math.isfinite(x + y + z) and abs(norm - 1) < 0.01):
        raise error
    return (x, y, z), (qx / norm, qy / norm, qz / norm, qw / norm)
