"""The one matrix product behind every fused pass.

Each element's terms are added in the same order whatever tile holds it, so a row's result never depends on its
neighbours.
"""

from recurra.kernels.cpu.jit import routine
from recurra.kernels.cpu.target import TARGET
from recurra.kernels.cpu.tile import PANEL, TILE_ROWS, WIDEST, multiply_tile
from recurra.kernels.cpu.vectors import LANES

_DEPTH = TARGET.depth
_BLOCK_ROWS = 96  # rows of the left-hand matrix that stay in the second cache while the panels pass
_LARGE = 1 << 20  # floats. On Zen 3, prefetching saves an LSTM of 1024 units 11%, and costs a small one 4%.


@routine
def product(
    result: tuple[int, int],
    addend: tuple[int, int],
    left_matrix: tuple[int, int, int],
    right_matrix: tuple[int, int, int],
    size: tuple[int, int, int],
) -> None:
    """`out[m, n] = start[m, n] + sum(left[m, k] * right[k, n] for k in range(depth))`, for whole vectors of columns.

    `start` may be absent, a bias (`start_row` 0) or `out` itself. `left[m, k]` is at `m * left_row + k * left_step`.
    `right[k, n]` is at `k * right_step + n // PANEL * right_panel + n % PANEL`, which fits packed and plain matrices.
    """
    out, out_row = result
    start, start_row = addend
    left, left_row, left_step = left_matrix
    right, right_step, right_panel = right_matrix
    rows, columns, depth = size
    for top in range(0, rows, _BLOCK_ROWS):
        block = min(_BLOCK_ROWS, rows - top)
        tiles = (block + TILE_ROWS - 1) // TILE_ROWS
        # Tiles of even height: 8 rows are 4 + 4, since a tile of 2 would wait on its own sums.
        short, taller = divmod(block, tiles)
        # Each tile fetches its share of a large matrix's next panel.
        share = (PANEL + tiles - 1) // tiles if columns * depth > _LARGE and right_step == PANEL else 0
        for k in range(0, max(depth, 1), _DEPTH):
            terms = min(_DEPTH, depth - k)
            base, base_row = (out, out_row) if k else (start, start_row)
            n, vectors = 0, WIDEST[min(block, TILE_ROWS)]
            while n < columns:
                while n + vectors * LANES > columns:
                    vectors //= 2
                panel = right + k * right_step + n // PANEL * right_panel + n % PANEL
                m = top
                for tile in range(tiles):
                    height = short + (tile < taller)
                    multiply_tile(
                        (height, vectors, terms),
                        (out + m * out_row + n, out_row, base + m * base_row + n if base else 0, base_row),
                        (left + m * left_row + k * left_step, left_row, left_step),
                        (panel, right_step, right_panel),
                        (panel + right_panel + tile * share * terms, share),
                    )
                    m += height
                n += vectors * LANES
