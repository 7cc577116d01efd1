    // Stores the register tile.
    #let REGISTERS = [f"sum_{r}_{c}" for r in range(ROWS) for c in range(RUNS)]
    #let ROW = f"row + n / {4 * RUNS}u * {ROW_GAP}u + n / {RUNS}u % 4u"
    #let STATEMENT = f"store_run(tile.origin, {ROW}, column + n % {RUNS}u * {COLUMN_GAP}u, run);"
    #include matmul/each_register
