# cython: infer_types=True
"""Compiled Lucas-Kanade alignment of 16x10 patches between padded images (see image_kernels.py).

It is inverse compositional: a template's gradients and Hessian are computed once, and an iteration only resamples.
"""

import cython
import numpy as np

from critcam_ros.build_check import check_build

if False:
    from critcam_ros.c_api import (
        NAN,
        PADDING_PX,
        PATCH_AREA,
        PATCH_HEIGHT,
        PATCH_WIDTH,
        SAMPLE_SCALE,
        SOURCE_DIGEST,
        SUPPORT_WIDTH,
        Alignment,
        Image,
        IndexPointer,
        Point,
        Template,
        TemplatePointer,
        Warp,
        WarpPointer,
        abs_int,
        compute_jacobian,
        fabs,
        get_point,
        memcpy,
        read_float32,
        read_float64,
        read_intp,
        read_uint8,
        set_point,
        write_float32,
        write_uint8,
    )

check_build(__name__, SOURCE_DIGEST if cython.compiled else None)

MAX_ERROR_RATIO = cython.declare(cython.double, 0.58)  # above it, a point is lost
MIN_RETRY_ERROR_RATIO = cython.declare(cython.double, 0.3)
MAX_DIRECT_ERROR_RATIO = cython.declare(cython.double, 0.4)  # above it, the half-size level is searched too
MAX_DIRECT_SHIFT_PX = cython.declare(cython.double, 2.0)  # from the prediction; likewise
MAX_SHIFT_PX = cython.declare(cython.double, 12.0)  # within one pyramid level
MAX_TEMPLATE_STRAIN = cython.declare(cython.double, 0.04)  # a template is warped again after this stretch or rotation
MAX_COARSE_TEMPLATE_STRAIN = cython.declare(cython.double, 0.1)
MAX_INVERSE_SCALE = cython.declare(cython.double, 16.0)
TOLERANCE_PX = cython.declare(cython.double, 0.03)
COARSE_TOLERANCE_PX = cython.declare(cython.double, 0.15)
MAX_ITERATION_COUNT = cython.declare(cython.int, 12)
MAX_CONTRAST_GREY_LEVELS = cython.declare(cython.int, 64)  # of one pixel
NO_MATCH = cython.declare(cython.double, 1e9)  # the error of a patch that could not be aligned
LOST = cython.declare(Point, Point(NAN, NAN))
IDENTITY = cython.declare(Warp, Warp(1.0, 0.0, 0.0, 1.0))


@cython.final
@cython.cclass
class PatchTemplates:
    """The templates around (n, 2) float32 `points` of a reference's two padded normalized images.

    Each is prepared on first use, and again only when the predicted warp around its point has changed.
    """

    _arrays = cython.declare(tuple)  # owns the memory behind the pointers
    _count = cython.declare(cython.Py_ssize_t)
    _points = cython.declare(cython.p_float)
    _contrasts = cython.declare(cython.p_float)
    _image = cython.declare(Image)
    _half_image = cython.declare(Image)
    _templates = cython.declare(TemplatePointer)  # n at the working size, n at half size and n for retries
    _warps = cython.declare(WarpPointer)  # of each template; zero until it is prepared

    def __init__(self, image: np.ndarray, half_image: np.ndarray, points: np.ndarray) -> None:
        self._count = len(points)
        contrasts = measure_contrasts(image, points)
        templates = np.empty(3 * self._count * cython.sizeof(Template), np.uint8)
        warps = np.zeros(3 * self._count * cython.sizeof(Warp), np.uint8)
        self._arrays = (image, half_image, points, contrasts, templates, warps)
        self._points = read_float32(points, 2 * self._count)
        self._contrasts = read_float32(contrasts, self._count)
        self._image = _read_padded_image(image)
        self._half_image = _read_padded_image(half_image)
        self._templates = cython.cast(TemplatePointer, write_uint8(templates, 0))
        self._warps = cython.cast(WarpPointer, write_uint8(warps, 0))

    def align(
        self,
        image: np.ndarray,
        half_image: np.ndarray,
        homography: np.ndarray,
        indices: np.ndarray,
        initial: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (m, 2) positions in `image` of the points at the (m,) `indices`, and their (m,) error ratios.

        A lost point's position is NaN. An error ratio is the mean absolute difference / the patch's contrast.

        Args:
            image: The other view's padded normalized image.
            half_image: Its half-size version.
            homography: (3, 3) float64, from the reference to `image`; predicts the appearance of the patches.
            initial: (n, 2) float32, the predicted position of every point.
        """
        count: cython.Py_ssize_t = len(indices)
        point_indices = self._read_indices(indices)
        predictions = read_float32(initial, 2 * self._count)
        matrix = read_float64(homography, 9)
        target = _read_padded_image(image)
        half_target = _read_padded_image(half_image)
        position_array = np.empty((count, 2), np.float32)
        error_array = np.empty(count, np.float32)
        positions = write_float32(position_array, 2 * count)
        error_ratios = write_float32(error_array, count)
        for row in range(count):
            index = point_indices[row]
            source = get_point(self._points, index)
            warp = _invert(compute_jacobian(matrix, source))
            prediction = get_point(predictions, index)
            template = self._get_template(index, self._image, source, warp, MAX_TEMPLATE_STRAIN)
            best = _align_patch(template, target, prediction, MAX_DIRECT_SHIFT_PX, TOLERANCE_PX)
            if best.error > MAX_DIRECT_ERROR_RATIO * self._contrasts[index]:
                half_template = self._get_template(
                    self._count + index, self._half_image, _halve_point(source), warp, MAX_COARSE_TEMPLATE_STRAIN
                )
                start = _halve_point(prediction)
                coarse = _align_patch(half_template, half_target, start, MAX_SHIFT_PX, COARSE_TOLERANCE_PX)
                start = _double_point(coarse.position)
                if best.error == NO_MATCH or fabs(start.x - best.position.x) + fabs(start.y - best.position.y) > 1:
                    refined = _align_patch(template, target, start, MAX_SHIFT_PX, TOLERANCE_PX)
                    if refined.error < best.error:
                        best = refined
            error_ratios[row] = best.error / self._contrasts[index]
            set_point(positions, row, best.position if error_ratios[row] < MAX_ERROR_RATIO else LOST)
        return position_array, error_array

    def realign(
        self,
        image: np.ndarray,
        homography: np.ndarray,
        indices: np.ndarray,
        initial: np.ndarray,
        mask: np.ndarray,
        result: tuple,
    ) -> None:
        """Improve the `result` of `align` in place: retry its poor points in the (m,) `mask` under another warp."""
        count: cython.Py_ssize_t = len(indices)
        point_indices = self._read_indices(indices)
        predictions = read_float32(initial, 2 * self._count)
        matrix = read_float64(homography, 9)
        target = _read_padded_image(image)
        is_selected = read_uint8(mask, count)
        positions = write_float32(result[0], 2 * count)
        error_ratios = write_float32(result[1], count)
        for row in range(count):
            if not is_selected[row] or error_ratios[row] <= MIN_RETRY_ERROR_RATIO:
                continue
            index = point_indices[row]
            source = get_point(self._points, index)
            warp = _invert(compute_jacobian(matrix, source))
            template = self._get_template(2 * self._count + index, self._image, source, warp, MAX_TEMPLATE_STRAIN)
            retry = _align_patch(template, target, get_point(predictions, index), MAX_SHIFT_PX, TOLERANCE_PX)
            if retry.error < min(error_ratios[row], MAX_ERROR_RATIO) * self._contrasts[index]:
                error_ratios[row] = retry.error / self._contrasts[index]
                set_point(positions, row, retry.position)

    @cython.cfunc
    @cython.exceptval(check=True)
    def _read_indices(self, indices: np.ndarray) -> IndexPointer:
        count: cython.Py_ssize_t = len(indices)
        point_indices = read_intp(indices, count)
        for row in range(count):
            if not 0 <= point_indices[row] < self._count:
                raise IndexError(f"point index {point_indices[row]}; expected 0 to {self._count - 1}")
        return point_indices

    @cython.cfunc
    def _get_template(
        self, slot: cython.Py_ssize_t, image: Image, centre: Point, warp: Warp, max_strain: cython.double
    ) -> TemplatePointer:
        if not _is_similar(self._warps[slot], warp, max_strain):
            self._warps[slot] = IDENTITY if _is_similar(IDENTITY, warp, max_strain) else warp
            _prepare_template(self._templates + slot, image, centre, self._warps[slot])
        return self._templates + slot


def align_shifts(first: np.ndarray, second: np.ndarray, points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Refine the (n, 2) float32 `shifts` of `points` between two padded images in place; return the (n,) lost mask."""
    count: cython.Py_ssize_t = len(points)
    sources = read_float32(points, 2 * count)
    offsets = write_float32(shifts, 2 * count)
    first_image = _read_padded_image(first)
    second_image = _read_padded_image(second)
    mask = np.empty(count, bool)
    is_lost = write_uint8(mask, count)
    template = cython.declare(Template)
    for index in range(count):
        source = get_point(sources, index)
        start: Point = Point(source.x + offsets[2 * index], source.y + offsets[2 * index + 1])
        _prepare_template(cython.address(template), first_image, source, IDENTITY)
        alignment = _align_patch(cython.address(template), second_image, start, MAX_SHIFT_PX, COARSE_TOLERANCE_PX)
        set_point(offsets, index, Point(alignment.position.x - source.x, alignment.position.y - source.y))
        is_lost[index] = alignment.error == NO_MATCH
    return mask


def measure_contrasts(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (n,) float32 mean deviation from 128 of a padded image's patches around (n, 2) float32 pixels."""
    count: cython.Py_ssize_t = len(points)
    centres = read_float32(points, 2 * count)
    source = _read_padded_image(image)
    result = np.zeros(count, np.float32)
    contrasts = write_float32(result, count)
    patch = cython.declare(cython.uchar[160])
    for index in range(count):
        if not (0 <= centres[2 * index] < source.width and 0 <= centres[2 * index + 1] < source.height):
            continue
        left = cython.cast(cython.int, centres[2 * index]) + 1 - PATCH_WIDTH // 2
        top = cython.cast(cython.int, centres[2 * index + 1]) + 1 - PATCH_HEIGHT // 2
        for y in range(PATCH_HEIGHT):
            row = source.origin + (top + y) * source.stride + left
            memcpy(cython.address(patch[y * PATCH_WIDTH]), row, PATCH_WIDTH)
        darkest: cython.uchar = 128 - MAX_CONTRAST_GREY_LEVELS
        brightest: cython.uchar = 128 + MAX_CONTRAST_GREY_LEVELS
        total: cython.int = 0
        for offset in range(PATCH_AREA):
            level: cython.uchar = min(max(patch[offset], darkest), brightest)
            total += abs_int(level - 128)
        contrasts[index] = cython.cast(cython.float, total) / PATCH_AREA
    return result


@cython.cfunc
@cython.exceptval(check=False)
def _align_patch(
    template: TemplatePointer, image: Image, start: Point, max_shift_px: cython.double, tolerance_px: cython.double
) -> Alignment:
    """Return the last iterate from `start`. Its error is NO_MATCH if it left the image or exceeded `max_shift_px`."""
    samples = cython.declare(cython.short[160])
    position: Point = start
    previous_step: Point = Point(0.0, 0.0)
    for iteration in range(MAX_ITERATION_COUNT):
        if not (_is_inside(image, position) and template.inverse_hessian.xx > 0):
            return Alignment(position, NO_MATCH)
        _sample_shifted(image, position, PATCH_WIDTH, PATCH_HEIGHT, samples, PATCH_WIDTH)
        x_sum: cython.int = 0
        y_sum: cython.int = 0
        for offset in range(PATCH_AREA):
            difference: cython.short = template.values[offset] - samples[offset]
            x_sum += difference * template.x_gradients[offset]
            y_sum += difference * template.y_gradients[offset]
        inverse = template.inverse_hessian
        step: Point = Point(inverse.xx * x_sum + inverse.xy * y_sum, inverse.yx * x_sum + inverse.yy * y_sum)
        if iteration > 0 and step.x * previous_step.x + step.y * previous_step.y < 0:
            # Central differences underestimate the gradients of fine texture, so the steps overshoot.
            step = Point(0.7 * step.x, 0.7 * step.y)
        position.x += step.x
        position.y += step.y
        if max(fabs(position.x - start.x), fabs(position.y - start.y)) > max_shift_px:
            return Alignment(position, NO_MATCH)
        if step.x * step.x + step.y * step.y < tolerance_px * tolerance_px:
            break
        previous_step = step
    total: cython.int = 0
    for offset in range(PATCH_AREA):
        total += _get_magnitude(template.values[offset] - samples[offset])
    return Alignment(position, cython.cast(cython.double, total) / (PATCH_AREA * SAMPLE_SCALE))


@cython.cfunc
def _prepare_template(template: TemplatePointer, image: Image, centre: Point, warp: Warp) -> cython.void:
    """Sample the patch around `centre` along the columns of `warp`, and compute its gradients and inverse Hessian."""
    support = cython.declare(cython.short[288])
    if _is_similar(IDENTITY, warp, 1e-9) and _is_inside(image, centre):
        # The extra columns lie on the right, and make whole vectors.
        _sample_shifted(image, Point(centre.x + 3, centre.y), SUPPORT_WIDTH, PATCH_HEIGHT + 2, support, SUPPORT_WIDTH)
    else:
        _sample_warped(image, centre, warp, PATCH_WIDTH + 2, PATCH_HEIGHT + 2, support, SUPPORT_WIDTH)
    for y in range(PATCH_HEIGHT):
        for x in range(PATCH_WIDTH):
            source = (y + 1) * SUPPORT_WIDTH + x + 1
            target = y * PATCH_WIDTH + x
            x_difference: cython.short = support[source + 1] - support[source - 1]
            y_difference: cython.short = support[source + SUPPORT_WIDTH] - support[source - SUPPORT_WIDTH]
            template.values[target] = support[source]
            template.x_gradients[target] = x_difference >> 1
            template.y_gradients[target] = y_difference >> 1
    xx: cython.int = 0
    xy: cython.int = 0
    yy: cython.int = 0
    for offset in range(PATCH_AREA):
        xx += template.x_gradients[offset] * template.x_gradients[offset]
        xy += template.x_gradients[offset] * template.y_gradients[offset]
        yy += template.y_gradients[offset] * template.y_gradients[offset]
    template.inverse_hessian = _invert(Warp(xx, xy, xy, yy))


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _sample_shifted(
    image: Image,
    centre: Point,
    width: cython.int,
    height: cython.int,
    samples: cython.p_short,
    stride: cython.int,
) -> cython.void:
    """Write the bilinear samples of a `width` x `height` block, which must lie within the padding."""
    # In units of 1/256 px, from the corner of the padding, so that the casts round down.
    left = cython.cast(cython.int, 256 * (centre.x + PADDING_PX) + 0.5) - 128 * (width - 1)
    top = cython.cast(cython.int, 256 * (centre.y + PADDING_PX) + 0.5) - 128 * (height - 1)
    bottom_right: cython.ushort = ((left & 255) * (top & 255) + 128) >> 8
    top_right: cython.ushort = (left & 255) - bottom_right
    bottom_left: cython.ushort = (top & 255) - bottom_right
    top_left: cython.ushort = 256 - top_right - bottom_left - bottom_right
    upper = image.origin + ((top >> 8) - PADDING_PX) * image.stride + (left >> 8) - PADDING_PX
    image_stride = image.stride
    for y in range(height):
        lower = upper + image_stride
        for x in range(width):
            total: cython.ushort = (
                top_left * upper[x] + top_right * upper[x + 1] + bottom_left * lower[x] + bottom_right * lower[x + 1]
            )
            samples[y * stride + x] = total >> 4
        upper = lower


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _sample_warped(
    image: Image,
    centre: Point,
    warp: Warp,
    width: cython.int,
    height: cython.int,
    samples: cython.p_short,
    stride: cython.int,
) -> cython.void:
    """Write the bilinear samples of a block along the columns of `warp`; mid-grey if `centre` is outside the image."""
    if not (_is_inside(image, centre) and _is_similar(Warp(0.0, 0.0, 0.0, 0.0), warp, MAX_INVERSE_SCALE)):
        for offset in range(height * stride):
            samples[offset] = 128 * SAMPLE_SCALE
        return
    half_width = 0.5 * (width - 1)
    half_height = 0.5 * (height - 1)
    x_reach = half_width * fabs(warp.xx) + half_height * fabs(warp.xy) + 2 - PADDING_PX
    y_reach = half_width * fabs(warp.yx) + half_height * fabs(warp.yy) + 2 - PADDING_PX
    fits: cython.bint = x_reach < centre.x < image.width - x_reach and y_reach < centre.y < image.height - y_reach
    # Positions have 16 fractional bits.
    x_step = cython.cast(cython.longlong, 65536 * warp.xx)
    y_step = cython.cast(cython.longlong, 65536 * warp.yx)
    origin = image.origin
    image_stride: cython.longlong = image.stride
    for y in range(height):
        u = cython.cast(cython.longlong, 65536 * (centre.x - half_width * warp.xx + (y - half_height) * warp.xy))
        v = cython.cast(cython.longlong, 65536 * (centre.y - half_width * warp.yx + (y - half_height) * warp.yy))
        for x in range(width):
            column: cython.longlong = u >> 16
            row: cython.longlong = v >> 16
            if not fits:
                column = min(max(column, -PADDING_PX), image.width)
                row = min(max(row, -PADDING_PX), image.height)
            block: cython.p_uchar = origin + row * image_stride + column
            # Both rows are interpolated at once, in the halves of a 32-bit word.
            left: cython.uint = block[0] | block[image_stride] << 16
            right: cython.uint = block[1] | block[image_stride + 1] << 16
            rows: cython.uint = (left << 8) + (right - left) * cython.cast(cython.uchar, u >> 8)
            upper: cython.int = rows & 65535
            lower: cython.int = rows >> 16
            samples[y * stride + x] = ((upper << 8) + (lower - upper) * cython.cast(cython.uchar, v >> 8)) >> 12
            u += x_step
            v += y_step


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _get_magnitude(value: cython.short) -> cython.short:
    negated: cython.short = -value
    return max(value, negated)


@cython.cfunc
@cython.exceptval(check=True)
def _read_padded_image(array: np.ndarray) -> Image:
    image = cython.declare(Image)
    image.stride = array.shape[1]
    image.width = image.stride - 2 * PADDING_PX
    image.height = cython.cast(cython.int, array.shape[0]) - 2 * PADDING_PX
    if min(image.width, image.height) < 1:
        raise ValueError(f"the image has the shape {array.shape}; expected a padding of {PADDING_PX} pixels")
    image.origin = read_uint8(array, (image.height + 2 * PADDING_PX) * image.stride) + PADDING_PX * (image.stride + 1)
    return image


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_inside(image: Image, point: Point) -> cython.bint:
    """Return whether a patch around `point`, with its support, lies within the padding. False for NaN."""
    return -1 <= point.x <= image.width and -1 <= point.y <= image.height


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _is_similar(first: Warp, second: Warp, tolerance: cython.double) -> cython.bint:
    is_x_similar = fabs(first.xx - second.xx) < tolerance and fabs(first.xy - second.xy) < tolerance
    return is_x_similar and fabs(first.yx - second.yx) < tolerance and fabs(first.yy - second.yy) < tolerance


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _invert(warp: Warp) -> Warp:
    """Return the inverse; NaN unless the determinant is positive."""
    determinant = warp.xx * warp.yy - warp.xy * warp.yx
    scale = 1 / determinant if determinant > 0 else NAN
    return Warp(scale * warp.yy, -scale * warp.xy, -scale * warp.yx, scale * warp.xx)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _halve_point(point: Point) -> Point:
    return Point(0.5 * point.x - 0.25, 0.5 * point.y - 0.25)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def _double_point(point: Point) -> Point:
    return Point(2 * point.x + 0.5, 2 * point.y + 0.5)
