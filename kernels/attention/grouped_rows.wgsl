// Grouped-query attention: a key head's rows interleave the queries of the heads that share it.

fn head_of(key_head: u32, row: u32) -> u32 {
    return key_head * p.group + row % p.group;
}

fn store_row(key_head: u32, row: u32, run: u32, values: vec4f) {
    if row < p.rows {
        store_run(head_of(key_head, row) * p.queries + row / p.group, run, values);
    }
}
