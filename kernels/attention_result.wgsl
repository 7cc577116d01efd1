// Stores a run of weighted values, given the total of their weights. That total is at least one,
// unless the query may see no key: then it is zero, and so is the result.
fn store_run(row: u32, run: u32, sum: vec4f, total: f32) {
    var values = sum / max(total, 1e-30);
    #if STORES_VECTORS
    if run * 4u < p.value_size {
        store4(row * (p.value_size / 4u) + run, values);
    }
    #else
    for (var i = run * 4u; i < min(run * 4u + 4u, p.value_size); i++) {
        store(row * p.value_size + i, values.x);
        values = values.yzwx;
    }
    #end
}
