// Flash attention for lavapipe. One invocation keeps QUERIES queries and VALUE_RUNS runs of their
// results in registers, and loops over the keys, KEYS at a time, with an online softmax.
//
// SHARING is "shuffle" if the workgroup lies in one subgroup and passes round the keys and values
// that it loads, or "" if each invocation loads them all.
#include attention/common
#include attention/result
#include attention/grouped_rows
#let PARTS = (("key", KEY_RUNS, "0u"), ("value", VALUE_RUNS, "first_run"))
#let MAY_HIDE = MASKED or BIASED

fn work(group: u32, lane: u32) {
    let first_row = group % p.row_tiles * ${QUERIES * LANES}u;
    let first_run = group / p.row_tiles % p.value_tiles * ${VALUE_RUNS}u;
    let key_head = group / p.row_tiles / p.value_tiles;
    let keys = key_start(key_head * p.group);
    let values = value_start(key_head * p.group);

    #for i in range(QUERIES)
    let row_${i} = min(first_row + ${i * LANES}u + lane, p.rows - 1u);
    let position_${i} = row_${i} / p.group;
    let horizon_${i} = horizon(position_${i});
    let mask_${i} = mask_start(head_of(key_head, row_${i}), position_${i});
    let bias_${i} = bias_start(head_of(key_head, row_${i}), position_${i});
    let queries_${i} = query_start(head_of(key_head, row_${i}));
    #for d in range(KEY_RUNS)
    let query_${i}_${d} = query_run(queries_${i}, position_${i}, ${d}u) * p.scale;
    #end
    #for d in range(VALUE_RUNS)
    var sum_${i}_${d} = vec4f();
    #end
    var peak_${i} = HIDDEN;
    var total_${i} = 0.0;
    #end

    let end = horizon((min(first_row + ${QUERIES * LANES}u, p.rows) - 1u) / p.group);
    for (var first = 0u; first < end; first += ${KEYS}u) {
        #for i in range(QUERIES)
        #for j in range(KEYS)
        let sees_${i}_${j} = (first + ${j}u < horizon_${i}) & is_allowed(mask_${i}, bias_${i}, first + ${j}u);
        var score_${i}_${j} = 0.0;
        #end
        #end
        #if MAY_HIDE
        let sees_any = ${" | ".join(f"sees_{i}_{j}" for i in range(QUERIES) for j in range(KEYS))};
        #else
        let sees_any = true;
        #end

        // Not `continue`, after which the invocations need not reconverge before the next shuffle.
        if ${"subgroupAny(sees_any)" if MAY_HIDE and SHARING == "shuffle" else "sees_any"} {
            #let NAME, RUNS, FIRST = PARTS[0]
            #for d in range(RUNS)
            #include attention/fetch
            #for j in range(KEYS)
            #for i in range(QUERIES)
            score_${i}_${j} = add_products(query_${i}_${d}, key_${j}_${d}, score_${i}_${j});
            #end
            #end
            #end

            #for i in range(QUERIES)
            var next_${i} = peak_${i};
            #for j in range(KEYS)
            #if BIASED or CAPPED
            score_${i}_${j} = adjusted(score_${i}_${j}, bias_${i}, first + ${j}u);
            #end
            next_${i} = max(next_${i}, select(HIDDEN, score_${i}_${j}, sees_${i}_${j}));
            #end
            let keep_${i} = exp2(peak_${i} - next_${i});
            #for j in range(KEYS)
            let weight_${i}_${j} = select(0.0, exp2(score_${i}_${j} - next_${i}), sees_${i}_${j});
            #end
            peak_${i} = next_${i};
            total_${i} = total_${i} * keep_${i} + (${" + ".join(f"weight_{i}_{j}" for j in range(KEYS))});
            #end

            #let NAME, RUNS, FIRST = PARTS[1]
            #for d in range(RUNS)
            #include attention/fetch
            #for i in range(QUERIES)
            sum_${i}_${d} *= keep_${i};
            #for j in range(KEYS)
            #let IS_SEEN = f"sees_{i}_{j}" if MAY_HIDE or CAUSAL else "true"
            sum_${i}_${d} = add_if_seen(${IS_SEEN}, weight_${i}_${j}, value_${j}_${d}, sum_${i}_${d});
            #end
            #end
            #end
        }
    }

    #for i in range(QUERIES)
    #for d in range(VALUE_RUNS)
    sum_${i}_${d} = normalised(sum_${i}_${d}, total_${i});
    #end
    #end
    #let REGISTERS = [f"sum_{i}_{d}" for i in range(QUERIES) for d in range(VALUE_RUNS)]
    #let ROW = f"first_row + n / {VALUE_RUNS}u * {LANES}u + lane"
    #let STATEMENT = f"store_row(key_head, {ROW}, first_run + n % {VALUE_RUNS}u, run);"
    #include matmul/each_register
}

#include workgroup
