    // A loop, so that the fused epilogue is compiled once and not once for each register.
    var sums = array(
        #for r in range(ROWS)
        ${" ".join(f"sum_{r}_{c}," for c in range(RUNS))}
        #end
    );
    for (var n = 0u; n < ${ROWS * RUNS}u; n++) {
        let r = n / ${RUNS}u;
        let c = n % ${RUNS}u;
        store_run(
            tile.origin,
            row + r / 4u * ${ROW_GAP}u + r % 4u,
            column + c * ${COLUMN_GAP}u,
            sums[n],
        );
    }
