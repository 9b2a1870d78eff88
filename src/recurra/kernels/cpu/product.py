"""The one matrix product behind every fused pass.

Each element's terms are added in the same order whatever tile holds it, so a row's result never depends on its
neighbours.
"""

from recurra.kernels.cpu.jit import routine
from recurra.kernels.cpu.target import TARGET
from recurra.kernels.cpu.tile import PANEL, TILE_ROWS, WIDEST, multiply_tile
from recurra.kernels.cpu.vectors import LANES, load, load_some, on_stack, store_some

_DEPTH = TARGET.depth
_SPARE = TILE_ROWS * LANES
_BLOCK_ROWS = 96  # rows of the left-hand matrix that stay in the second cache while the panels pass
_LARGE = 1 << 20  # floats. On Zen 3, prefetching saves an LSTM of 1024 units 11%, and costs a small one 4%.


@routine
def product(
    result: tuple[int, int],
    addend: tuple[int, int],
    left_matrix: tuple[int, int, int],
    right_matrix: tuple[int, int, int],
    size: tuple[int, int, int],
    paired: bool,
) -> None:
    """`out[m, n] = start[m, n] + sum(left[m, k] * right[k, n] for k in range(depth))`.

    `start` may be absent, a bias (`start_row` 0) or `out` itself. `left[m, k]` is at `m * left_row + k * left_step`.
    `right[k, n]` is at `k * right_step + n // PANEL * right_panel + n % PANEL`, which fits packed and plain matrices.
    Its rows hold whole vectors. If `paired`, both operands hold two terms in each place.
    """
    out, out_row = result
    start, start_row = addend
    left, left_row, left_step = left_matrix
    right, right_step, right_panel = right_matrix
    rows, columns, depth = size[0], size[1], (size[2] + 1) // 2 if paired else size[2]
    spare = on_stack(_SPARE)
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
                while vectors > 1 and n + vectors * LANES > columns:
                    vectors //= 2
                panel = right + k * right_step + n // PANEL * right_panel + n % PANEL
                m, partial = top, n + LANES > columns
                for tile in range(tiles):
                    height = short + (tile < taller)
                    target, so_far = out + m * out_row + n, base + m * base_row + n if base else 0
                    multiply_tile(
                        (height, vectors, int(paired), terms),
                        (spare, LANES, 0, 0) if partial else (target, out_row, so_far, base_row),
                        (left + m * left_row + k * left_step, left_row, left_step),
                        (panel, right_step, right_panel),
                        (panel + right_panel + tile * share * terms, share),
                    )
                    for row in range(height if partial else 0):
                        total = load(spare + row * LANES) + load_some(
                            so_far + row * base_row, columns - n if base else 0
                        )
                        store_some(target + row * out_row, total, columns - n)
                    m += height
                n += vectors * LANES
