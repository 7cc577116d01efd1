// Flash decoding. One workgroup attends from one query to a span of SPAN keys. Each invocation
// scores KEYS keys at a time, and then sums a run of the values, KEY_LANES invocations to a run.
// A masked key costs one load, so the unused part of a preallocated cache is nearly free.
//
// With SPLITS there are several spans, and each leaves its sums, peak and total to attention_merge.
#include attention/common
#if not SPLITS
#include attention/result
#end
#let RUN_LANES = LANES // KEY_LANES

// Each key's score, and later its weight.
var<workgroup> weights: array<f32, ${SPAN}>;
// For each invocation: its greatest score, its first visible key negated, and one past its last.
var<workgroup> extremes: array<vec3f, ${LANES}>;
#if KEY_LANES > 1
var<workgroup> sums: array<vec4f, ${LANES}>;
var<workgroup> totals: array<f32, ${LANES}>;
#end

fn work(group: u32, lane: u32) {
    let row = group / p.spans;
    let head = row / p.queries;
    let query = row % p.queries;
    let first = group % p.spans * ${SPAN}u;
    let count = clamp(horizon(query), first, first + ${SPAN}u) - first;
    let queries = query_start(head);
    let keys = key_start(head);
    let values = value_start(head);
    let mask = mask_start(head, query);
    let bias = bias_start(head, query);

    var seen = vec3f(HIDDEN, -${SPAN}.0, 0.0);
    for (var base = lane; base < count; base += ${KEYS * LANES}u) {
        #for n in range(KEYS)
        let j${n} = min(base + ${n * LANES}u, count - 1u);
        let sees_${n} = is_allowed(mask, bias, first + j${n});
        var products_${n} = vec4f();
        #end
        if ${" | ".join(f"sees_{n}" for n in range(KEYS))} {
            for (var run = 0u; run * 4u < p.key_size; run += 4u) {
                #for d in range(4)
                let query_${d} = query_run(queries, query, run + ${d}u);
                #end
                #for n in range(KEYS)
                #for d in range(4)
                let key_${n}_${d} = key_run(keys, first + j${n}, run + ${d}u);
                products_${n} = fma(query_${d}, key_${n}_${d}, products_${n});
                #end
                #end
            }
        }
        #for n in range(KEYS)
        let product_${n} = dot(products_${n}, vec4f(1.0)) * p.scale;
        let score_${n} = select(HIDDEN, adjusted(product_${n}, bias, first + j${n}), sees_${n});
        seen = select(seen, max(seen, vec3f(score_${n}, -f32(j${n}), f32(j${n} + 1u))), sees_${n});
        weights[base + ${n * LANES}u] = score_${n};
        #end
    }
    extremes[lane] = seen;
    workgroupBarrier();

    seen = extremes[0];
    for (var other = 1u; other < ${LANES}u; other++) {
        seen = max(seen, extremes[other]);
    }
    let peak = seen.x;
    let start = u32(-seen.y);
    let end = u32(seen.z);
    for (var j = start + lane; j < end; j += ${LANES}u) {
        weights[j] = select(exp2(weights[j] - peak), UNSEEN, is_marked(weights[j], HIDDEN));
    }
    workgroupBarrier();

    let turn = ${f"lane / {RUN_LANES}u" if KEY_LANES > 1 else "0u"};
    for (var first_run = 0u; first_run < p.value_runs; first_run += ${RUN_LANES}u) {
        let run = first_run + lane % ${RUN_LANES}u;
        var sum = vec4f();
        var total = 0.0;
        for (var base = start + turn; base < end; base += ${KEYS * KEY_LANES}u) {
            #for n in range(KEYS)
            let j${n} = base + ${n * KEY_LANES}u;
            let weight_${n} = weights[min(j${n}, end - 1u)];
            let sees_${n} = (j${n} < end) & !is_marked(weight_${n}, UNSEEN);
            sum = add_if_seen(sees_${n}, weight_${n}, value_run(values, first + j${n}, run), sum);
            total += select(0.0, weight_${n}, sees_${n});
            #end
        }
        #if KEY_LANES > 1
        sums[lane] = sum;
        totals[lane] = total;
        workgroupBarrier();
        for (var other = lane + ${RUN_LANES}u; turn == 0u && other < ${LANES}u; other += ${RUN_LANES}u) {
            sum += sums[other];
            total += totals[other];
        }
        workgroupBarrier();
        #end
        if turn == 0u && run < p.value_runs {
            #if SPLITS
            let record = group * (p.value_runs + 1u);
            store4_partial(record + 1u + run, sum);
            if run == 0u {
                store4_partial(record, vec4f(peak, total, 0.0, 0.0));
            }
            #else
            store_run(row, run, normalised(sum, total));
            #end
        }
    }
}

#include workgroup
