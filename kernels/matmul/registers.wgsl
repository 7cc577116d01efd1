// Register-tiled GEMM with no barriers. One invocation sums ROWS rows by RUNS runs of four columns.
//
// If SHARING is "shuffle", the LANES invocations of a workgroup must lie in one subgroup. They share
// their rows: each loads four, and the others take those by broadcast. On lavapipe a load is a
// gather, many times slower than the one shuffle that a broadcast is.
#include matmul/product

fn work(group: u32, lane: u32) {
    #if SHARING == "shuffle"
    #let SHARERS = LANES
    let index = group;
    let own = lane * 4u;
    #else
    #let SHARERS = 1
    let index = group * ${LANES}u + lane;
    let own = 0u;
    #end
    if index >= p.tiles {
        return;
    }
    #let ROW_GAP, COLUMN_GAP, LOADS = 4, 4 * SHARERS, ROWS // 4 // SHARERS
    let tile = tile_at(index);
    let row = tile.row;
    let column = tile.column + own;

    #for b in range(LOADS)
    let rows_${b} = left_cursor(tile.batch, row + ${4 * SHARERS * b}u + own);
    #end
    #for c in range(RUNS)
    let columns_${c} = right_cursor(tile.batch, column + ${COLUMN_GAP * c}u);
    #for r in range(ROWS)
    var sum_${r}_${c} = Run();
    #end
    #end

    for (var k = tile.start; k < tile.end; k += ${DEPTHS}u) {
        #for c in range(RUNS)
        let right_${c} = right_block(columns_${c}, k);
        #end
        #for b in range(LOADS)
        let left_${b} = left_block(rows_${b}, k);
        #end
        #for r in range(ROWS)
        #let b = r // 4 // SHARERS
        #for j in range(DEPTHS)
        #if SHARING == "shuffle"
        let factor_${r}_${j} = subgroupBroadcast(left_${b}[${j}][${r % 4}], ${r // 4 % SHARERS}u);
        #else
        let factor_${r}_${j} = left_${b}[${j}][${r % 4}];
        #end
        #end
        #for c in range(RUNS)
        #for j in range(DEPTHS)
        sum_${r}_${c} = multiply_add(factor_${r}_${j}, right_${c}[${j}], sum_${r}_${c});
        #end
        #end
        #end
    }

    #include matmul/store_tile
}

#include workgroup
