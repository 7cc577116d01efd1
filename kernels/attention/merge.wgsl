// The reduction step of flash decoding. One invocation merges one run of a query's partial results.
// A span's record is its peak and total in one vector, and then its runs of weighted values.
#include attention/result

fn run(task: u32) {
    let row = task / p.value_runs;
    let run = task % p.value_runs;
    let first = row * p.spans * (p.value_runs + 1u);
    var peak = load4_partial(first).x;
    var total = 0.0;
    var sum = vec4f();
    for (var span = 0u; span < p.spans; span++) {
        let record = first + span * (p.value_runs + 1u);
        let header = load4_partial(record);
        let next = max(peak, header.x);
        let keep = exp2(peak - next);
        let weight = exp2(header.x - next);
        sum = sum * keep + load4_partial(record + 1u + run) * weight;
        total = total * keep + header.y * weight;
        peak = next;
    }
    store_run(row, run, normalised(sum, total));
}

#include invocation
