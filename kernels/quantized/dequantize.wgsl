// Dequantisation. One invocation decodes four consecutive values of a packed row.
#include quantized/rows

fn run(task: u32) {
    let line = task / p.runs;
    let k = task % p.runs * 4u;
    var values = values_at(row_start(line), k)[0];
    let first = (p.first_line + line) * p.length;
    #if STORES_VECTORS
    store4((first + k) / 4u, values);
    #else
    for (var i = k; i < min(k + 4u, p.length); i++) {
        store(first + i, values.x);
        values = values.yzwx;
    }
    #end
}

#include invocation
