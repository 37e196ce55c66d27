"""The weights with which an image's patch features are averaged under a box or a mask."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from flexrel_jax.input_pipeline.masks import FILLED, MASK_CELLS
from flexrel_jax.input_pipeline.rows import Regions


def region_weights(regions: Regions[Array], grid: int) -> Float[Array, "*slots patches"]:
    """The share of each region that lies in each patch of a square grid."""
    if regions.masks is None:
        return overlap_weights(regions.boxes, grid)
    return cell_weights(regions, grid, cells=1)[..., 0, 0, :]


def cell_weights(regions: Regions[Array], grid: int, cells: int) -> Float[Array, "*slots cells cells patches"]:
    """Like `region_weights`, for each cell of a square grid over each region's box.

    Where a mask leaves out some of a cell, the average of the whole mask takes the place of that part. So nothing
    from outside the mask is seen, and its shape still shows.
    """
    if regions.masks is None:
        return overlap_weights(cell_boxes(regions.boxes, cells), grid)

    x0, y0, x1, y1 = jnp.moveaxis(regions.boxes, -1, 0)
    zero = jnp.zeros(())
    strips_of_cell = _shares(*_cut(zero, zero + 1, cells), MASK_CELLS)

    def patches_of_strips(low: Array, high: Array) -> Float[Array, "*slots cells strips grid"]:
        return strips_of_cell[..., None] * _shares(*_cut(low, high, MASK_CELLS), grid)[..., None, :, :]

    rows = patches_of_strips(y0, y1)
    columns = patches_of_strips(x0, x1)
    masks = regions.masks.astype(jnp.float32) / FILLED
    inside = jnp.einsum("...riy,...ij,...cjx->...rcyx", rows, masks, columns, precision="highest")
    inside = inside.reshape(*inside.shape[:-2], grid * grid)
    whole_mask = inside.sum((-3, -2), keepdims=True)
    whole_mask /= jnp.maximum(whole_mask.sum(-1, keepdims=True), 1e-12)
    return inside + (1 - inside.sum(-1, keepdims=True)) * whole_mask


def overlap_weights(boxes: Float[Array, "*boxes 4"], grid: int) -> Float[Array, "*boxes patches"]:
    """The share of each box that lies in each patch of a square grid."""
    columns = _shares(boxes[..., 0], boxes[..., 2], grid)
    rows = _shares(boxes[..., 1], boxes[..., 3], grid)
    return (rows[..., :, None] * columns[..., None, :]).reshape(*boxes.shape[:-1], grid * grid)


def cell_boxes(boxes: Float[Array, "*boxes 4"], cells: int) -> Float[Array, "*boxes cells cells 4"]:
    """Cuts each box into a square grid of smaller boxes, in rows."""
    rows, columns = jnp.indices((cells, cells))
    within_box = jnp.stack([columns, rows, columns + 1, rows + 1], axis=-1) / cells
    origin = jnp.tile(boxes[..., None, None, :2], 2)
    extent = jnp.tile(boxes[..., None, None, 2:], 2) - origin
    return origin + within_box * extent


def _shares(low: Float[Array, " *spans"], high: Float[Array, " *spans"], parts: int) -> Float[Array, "*spans parts"]:
    """The share of each span that lies in each equal part of the line from 0 to 1."""
    edges = jnp.linspace(0, 1, parts + 1)
    overlap = jnp.minimum(high[..., None], edges[1:]) - jnp.maximum(low[..., None], edges[:-1])
    overlap = jnp.maximum(overlap, 0)
    return overlap / jnp.maximum(overlap.sum(-1, keepdims=True), 1e-12)


def _cut(low: Float[Array, " *spans"], high: Float[Array, " *spans"], parts: int) -> tuple[Array, Array]:
    """Cuts each span into equal parts, and gives their low and high ends, [*spans parts]."""
    edges = low[..., None] + (high - low)[..., None] * jnp.linspace(0, 1, parts + 1)
    return edges[..., :-1], edges[..., 1:]
