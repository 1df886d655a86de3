"""The loop of Bayesian matting. Neighboring pixels see nearly the same samples, so a tile shares its clusters.

For a given alpha, the most likely F and B of the paper's 6x6 system leave one term: the distance of the pixel from
alpha F + (1 - alpha) B at the clusters' means, under alpha^2 cov(F) + (1 - alpha)^2 cov(B) + the camera's noise.
"""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np

from vcam_engines.cpu.jit import OPTIONS, compile_loop

TILE = 4
_CLUSTERS, _LEVELS, _ROUNDS = 3, 5, 2
_REACH, _FALLOFF = 12, 8.0
_NOISE, _SPREAD, _TIGHT = 4.0, 6.0, 30.0  # variances, in levels squared
_SOLID_BONUS = 5.0  # twice the log of how much likelier an alpha of exactly 0 or 1 is
_MAX_SAMPLES = 2 * (_REACH + 1) ** 2 + TILE**2

_inner = numba.njit(**OPTIONS)


@cache
def compiled() -> Callable[..., None]:
    photo = numba.types.Array(numba.uint8, 3, "C", readonly=True)
    arrays = numba.int64[:, ::1], numba.boolean[:, ::1], numba.uint8[:, :, :, ::1], numba.float32[:, ::1]
    return compile_loop(_solve_tiles, (photo, *arrays))


def _solve_tiles(
    photo: np.ndarray, tiles: np.ndarray, is_known: np.ndarray, colors: np.ndarray, alpha: np.ndarray
) -> None:
    """Solve each tile, given as its corner and the nearest foreground's and background's. `colors` holds F and B."""
    is_solved = is_known.copy()
    samples, members = np.empty((_MAX_SAMPLES, 4)), np.empty(_MAX_SAMPLES, np.int64)
    means, covariances = np.empty((2, _CLUSTERS, 3)), np.empty((2, _CLUSTERS, 3, 3))
    counts, cluster_weights = np.empty(2, np.int64), np.empty((2, _CLUSTERS))
    metrics, biases = np.empty((_CLUSTERS, _CLUSTERS, _LEVELS, 3, 3)), np.empty((_CLUSTERS, _CLUSTERS, _LEVELS))
    offsets = np.arange(-_REACH, _REACH + 1)
    falloff = np.exp(-(offsets**2) / (2 * _FALLOFF**2))
    for tile in tiles:
        for layer_index in range(2):
            count = _gather(colors[layer_index], alpha, is_solved, is_known, tile, layer_index, falloff, samples)
            counts[layer_index] = _cluster(
                samples[:count], members, means[layer_index], covariances[layer_index], cluster_weights[layer_index]
            )
        for front in range(counts[0]):
            for back in range(counts[1]):
                for level in range(_LEVELS):
                    volume = _invert_mixture(
                        covariances[0, front], covariances[1, back], level / (_LEVELS - 1), metrics[front, back, level]
                    )
                    biases[front, back, level] = np.log(
                        volume / (cluster_weights[0, front] * cluster_weights[1, back]) ** 2
                    )
        for y in range(tile[0], min(tile[0] + TILE, alpha.shape[0])):
            for x in range(tile[1], min(tile[1] + TILE, alpha.shape[1])):
                if not is_solved[y, x]:
                    _solve_pixel(photo, y, x, counts, means, covariances, metrics, biases, colors, alpha)
                    is_solved[y, x] = True


@_inner
def _gather(
    colors: np.ndarray,
    alpha: np.ndarray,
    is_solved: np.ndarray,
    is_known: np.ndarray,
    tile: np.ndarray,
    layer_index: int,
    falloff: np.ndarray,
    samples: np.ndarray,
) -> int:
    """Collect the colors and weights of solved pixels near the tile, and of known ones near the nearest known tile."""
    count, (height, width) = 0, alpha.shape
    for window in range(3):
        # The last window is that known tile, pixel by pixel, so that even one known pixel is found.
        if window == 2 and count:
            break
        top, left = (tile[0], tile[1]) if window == 0 else (tile[2 + 2 * layer_index], tile[3 + 2 * layer_index])
        first, last, step = (-_REACH, _REACH, 3) if window < 2 else (-TILE // 2, TILE // 2 - 1, 1)
        for dy in range(first, last + 1, step):
            for dx in range(first, last + 1, step):
                y, x = top + TILE // 2 + dy, left + TILE // 2 + dx
                if 0 <= y < height and 0 <= x < width and (is_known[y, x] if window else is_solved[y, x]):
                    opacity = 1 - alpha[y, x] if layer_index else alpha[y, x]
                    if opacity > 0.5:
                        for channel in range(3):
                            samples[count, channel] = colors[y, x, channel]
                        samples[count, 3] = opacity * opacity * falloff[dy + _REACH] * falloff[dx + _REACH]
                        count += 1
    return count


@_inner
def _cluster(
    samples: np.ndarray, members: np.ndarray, means: np.ndarray, covariances: np.ndarray, cluster_weights: np.ndarray
) -> int:
    """Split the widest cluster across its principal axis (Orchard and Bouman). Return the cluster count."""
    members[:] = 0
    _describe(samples, members, 0, means, covariances, cluster_weights)
    for new in range(1, _CLUSTERS):
        widest, width, channel = 0, 0.0, 0
        for cluster in range(new):
            for each in range(3):
                if covariances[cluster, each, each] > width:
                    widest, width, channel = cluster, covariances[cluster, each, each], each
        if width < _TIGHT:
            return new
        # One step of the power method, from the widest channel, finds the axis well enough.
        axis, mean = covariances[widest, channel], means[widest]
        for index in range(len(samples)):
            along = 0.0
            for each in range(3):
                along += (samples[index, each] - mean[each]) * axis[each]
            if members[index] == widest and along > 0:
                members[index] = new
        _describe(samples, members, widest, means, covariances, cluster_weights)
        _describe(samples, members, new, means, covariances, cluster_weights)
    return _CLUSTERS


@_inner
def _describe(
    samples: np.ndarray,
    members: np.ndarray,
    cluster: int,
    means: np.ndarray,
    covariances: np.ndarray,
    cluster_weights: np.ndarray,
) -> None:
    total = r = g = b = rr = rg = rb = gg = gb = bb = 0.0
    for index in range(len(samples)):
        red, green, blue = samples[index, 0], samples[index, 1], samples[index, 2]
        weight = samples[index, 3] * (members[index] == cluster)
        total, r, g, b = total + weight, r + weight * red, g + weight * green, b + weight * blue
        rr, rg, rb = rr + weight * red * red, rg + weight * red * green, rb + weight * red * blue
        gg, gb, bb = gg + weight * green * green, gb + weight * green * blue, bb + weight * blue * blue
    cluster_weights[cluster] = total = max(total, 1e-9)
    sums, products = (r, g, b), ((rr, rg, rb), (rg, gg, gb), (rb, gb, bb))
    for one in range(3):
        means[cluster, one] = sums[one] / total
        for other in range(3):
            moment = (products[one][other] - sums[one] * sums[other] / total) / total
            covariances[cluster, one, other] = moment + _SPREAD * (one == other)


@_inner
def _invert_mixture(front: np.ndarray, back: np.ndarray, alpha: float, inverse: np.ndarray) -> float:
    """Invert the covariance of a pixel with this `alpha`, and return its determinant."""
    near, far = alpha * alpha, (1 - alpha) ** 2
    for one in range(3):
        for other in range(3):
            inverse[one, other] = near * front[one, other] + far * back[one, other] + _NOISE * (one == other)
    a, b, c, d, e, f = inverse[0, 0], inverse[0, 1], inverse[0, 2], inverse[1, 1], inverse[1, 2], inverse[2, 2]
    cofactors = (
        (d * f - e * e, c * e - b * f, b * e - c * d),
        (c * e - b * f, a * f - c * c, b * c - a * e),
        (b * e - c * d, b * c - a * e, a * d - b * b),
    )
    determinant = a * cofactors[0][0] + b * cofactors[0][1] + c * cofactors[0][2]
    for one in range(3):
        for other in range(3):
            inverse[one, other] = cofactors[one][other] / determinant
    return determinant


@_inner
def _solve_pixel(
    photo: np.ndarray,
    y: int,
    x: int,
    counts: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    metrics: np.ndarray,
    biases: np.ndarray,
    colors: np.ndarray,
    alpha: np.ndarray,
) -> None:
    """Solve one pixel with the pair of clusters that explains it best."""
    min_cost, best = np.inf, (0, 0, 0, 0.0)
    for front in range(counts[0]):
        for back in range(counts[1]):
            opacity = 0.5
            # Two rounds find the best mixture, and two more try the background alone and the foreground alone.
            for iteration in range(_ROUNDS + 2):
                is_solid = iteration >= _ROUNDS
                opacity = float(iteration - _ROUNDS) if is_solid else opacity
                level = int(opacity * (_LEVELS - 1) + 0.5)
                line_line = line_pixel = pixel_pixel = 0.0
                for one in range(3):
                    line, pixel = means[0, front, one] - means[1, back, one], photo[y, x, one] - means[1, back, one]
                    for other in range(3):
                        weight, origin = metrics[front, back, level, one, other], means[1, back, other]
                        line_line += line * weight * (means[0, front, other] - origin)
                        line_pixel += line * weight * (photo[y, x, other] - origin)
                        pixel_pixel += pixel * weight * (photo[y, x, other] - origin)
                opacity = opacity if is_solid else min(max(line_pixel / (line_line + 1e-9), 0.0), 1.0)
                cost = (
                    pixel_pixel - 2 * opacity * line_pixel + opacity * opacity * line_line + biases[front, back, level]
                )
                if iteration >= _ROUNDS - 1 and cost - _SOLID_BONUS * is_solid < min_cost:
                    min_cost, best = cost - _SOLID_BONUS * is_solid, (front, back, level, opacity)
    front, back, level, opacity = best
    alpha[y, x] = opacity
    for layer_index in range(2):
        cluster, cluster_weight = (back, 1 - opacity) if layer_index else (front, opacity)
        for channel in range(3):
            color = means[layer_index, cluster, channel]
            for one in range(3):
                for other in range(3):
                    residual = (
                        photo[y, x, other] - opacity * means[0, front, other] - (1 - opacity) * means[1, back, other]
                    )
                    pull = covariances[layer_index, cluster, channel, one] * metrics[front, back, level, one, other]
                    color += cluster_weight * pull * residual
            colors[layer_index, y, x, channel] = min(max(color + 0.5, 0.0), 255.0)
