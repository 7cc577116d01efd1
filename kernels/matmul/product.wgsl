// Tiles and stores for the GEMM and GEMV kernels. A line is a row of the left operand or a
// column of the right, depth is the K axis, and a run is a vector of four. The kernels load blocks
// of four lines by DEPTHS through NAME_cursor and NAME_block, which hide how an operand is stored.
//
// IS_LAYER marks a GEMV as a layer's weights need it: one matrix, one row of tiles, and a depth of
// whole blocks. It takes no integer division to find a tile, and no test for the end of the depth.

alias Run = vec4<${SCALAR}>;
alias Block = array<Run, ${DEPTHS}>;

// A tile of one result matrix, its range of depths under split-K, and where that matrix begins.
struct Tile { batch: u32, row: u32, column: u32, start: u32, end: u32, origin: u32 }

// Neighbouring tiles share their columns, which keeps the right operand in cache.
fn tile_at(index: u32) -> Tile {
    #if IS_LAYER
    return Tile(0u, 0u, index * ${TILE_COLUMNS}u, 0u, p.depth, p.result_offset);
    #else
    let matrix = index / p.row_tiles / p.column_tiles;
    let part = matrix / p.batches;
    let batch = matrix % p.batches;
    return Tile(
        batch,
        index % p.row_tiles * ${TILE_ROWS}u,
        index / p.row_tiles % p.column_tiles * ${TILE_COLUMNS}u,
        part * p.part_depth,
        min((part + 1u) * p.part_depth, p.depth),
        p.result_offset + part * p.result_part_stride + batch * p.result_batch_stride,
    );
    #end
}

#include matmul/depth

fn multiply_add(factor: ${SCALAR}, run: Run, sum: Run) -> Run {
    #if SCALAR == "f32"
    return fma(Run(factor), run, sum);
    #else
    return factor * run + sum;
    #end
}

fn result_index(origin: u32, row: u32, column: u32) -> u32 {
    let start = origin + row * p.result_row_stride;
    #if FOLDS_COLUMNS
    return start + column / p.fold_columns * p.fold_stride + column % p.fold_columns;
    #else
    return start + column * p.result_column_stride;
    #end
}

fn store_run(origin: u32, row: u32, column: u32, run: Run) {
    if row >= p.rows || column >= p.columns {
        return;
    }
    #if STORES_VECTORS
    store4(result_index(origin, row, column) / 4u, run);
    #else
    var rest = run;
    for (var j = column; j < min(column + 4u, p.columns); j++) {
        store(result_index(origin, row, j), rest.x);
        rest = rest.yzwx;
    }
    #end
}
