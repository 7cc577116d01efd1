// The attention kernels' last step: normalises a run of four results, and stores it.

// The total of the weights is at least one, unless the query may see no key: then all are zero.
fn normalised(sum: vec4f, total: f32) -> vec4f {
    return sum * (1.0 / max(total, 1e-30));
}

fn store_run(row: u32, run: u32, values: vec4f) {
    #if STORES_VECTORS
    if run * 4u < p.value_size {
        store4(row * (p.value_size / 4u) + run, values);
    }
    #else
    var rest = values;
    for (var i = run * 4u; i < min(run * 4u + 4u, p.value_size); i++) {
        store(row * p.value_size + i, rest.x);
        rest = rest.yzwx;
    }
    #end
}
