// GEMV: a few rows times a large matrix, which is read once. An invocation sums ROWS rows by RUNS
// runs of four columns, and DEPTH_LANES invocations share the depth of the same columns.
//
// lavapipe wants DEPTH_LANES = 1: no barriers, and the rows at one address for the whole workgroup,
// which it loads once. With subgroups, the whole workgroup shares one run.
#include matmul/product
#let COLUMN_LANES = LANES // DEPTH_LANES
#let ROW_GAP, COLUMN_GAP = 4, 4 * COLUMN_LANES

#if DEPTH_LANES > 1
var<workgroup> partial: array<Run, ${LANES}>;
#end

@compute @workgroup_size(${LANES})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) lane: u32,
    #if SHARING == "subgroup"
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    #end
) {
    let group = id.x + grid.x * (id.y + grid.y * id.z);
    if group >= p.tiles {
        return;
    }
    let tile = tile_at(group);
    let row = tile.row;
    // Invocations are laid along the contiguous axis, so that the loads coalesce.
    #if RIGHT_ALONG_DEPTH
    #let TURN_GAP = 1
    let turn = lane % ${DEPTH_LANES}u;
    let column = tile.column + lane / ${DEPTH_LANES}u * 4u;
    #else
    #let TURN_GAP = COLUMN_LANES
    let turn = ${f"lane / {COLUMN_LANES}u" if DEPTH_LANES > 1 else "0u"};
    let column = tile.column + lane % ${COLUMN_LANES}u * 4u;
    #end

    #for b in range(0, ROWS, 4)
    let rows_${b // 4} = left_cursor(tile.batch, row + ${b}u);
    #end
    #for c in range(RUNS)
    let columns_${c} = right_cursor(tile.batch, column + ${COLUMN_GAP * c}u);
    #for r in range(ROWS)
    var sum_${r}_${c} = Run();
    #end
    #end

    #let STEP = PACKED_STEP or DEPTHS
    for (var k = tile.start + turn * ${STEP}u; k < tile.end; k += ${STEP * DEPTH_LANES}u) {
        #if PACKED_STEP
        sum_0_0 += products(rows_0, columns_0, k);
        #else
        #for b in range(0, ROWS, 4)
        let left_${b // 4} = left_block(rows_${b // 4}, k);
        #end
        #for c in range(RUNS)
        let right_${c} = right_block(columns_${c}, k);
        #for r in range(ROWS)
        #for j in range(DEPTHS)
        sum_${r}_${c} = multiply_add(left_${r // 4}[${j}][${r % 4}], right_${c}[${j}], sum_${r}_${c});
        #end
        #end
        #end
        #end
    }

    #if DEPTH_LANES > 1
    #for r in range(ROWS)
    #if SHARING == "subgroup"
    // Only a barrier is sure to make a subgroup reconverge after loops of different lengths.
    workgroupBarrier();
    sum_${r}_0 = subgroupAdd(sum_${r}_0);
    if lane == subgroupBroadcastFirst(lane) {
        partial[subgroup] = sum_${r}_0;
    }
    workgroupBarrier();
    sum_${r}_0 = partial[0];
    for (var other = 1u; other < subgroups; other++) {
        sum_${r}_0 += partial[other];
    }
    #else
    for (var half = ${DEPTH_LANES // 2}u; half > 0u; half /= 2u) {
        partial[lane] = sum_${r}_0;
        workgroupBarrier();
        if turn < half {
            sum_${r}_0 += partial[lane + half * ${TURN_GAP}u];
        }
        workgroupBarrier();
    }
    #end
    #end
    if turn > 0u {
        return;
    }
    #end
    #include matmul/store_tile
}
