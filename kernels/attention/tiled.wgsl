// Flash attention for GPUs, as two register-tiled GEMMs with an online softmax between them.
//
// A workgroup has ROWS queries, and takes KEYS keys a step. KEY_LANES invocations share four of the
// queries. Each scores four keys, so that a score is computed once, and then sums VALUE_RUNS runs
// of the values, so that a head is spread over them. A vector of scores has one for each query.
#include attention/common
#include attention/result
#include attention/grouped_rows
#let ROWS, KEYS = 4 * LANES // KEY_LANES, 4 * KEY_LANES
#let VOTES = MASKED or BIASED
#let WIDTH = KEY_LANES * VALUE_RUNS

struct Row { query: u32, horizon: u32, mask: u32, bias: u32 }

var<workgroup> rows: array<Row, ${ROWS}>;

// With `rows` and the votes, this fits WebGPU's 16 KiB. It holds first a stage of the queries and
// keys, and at its end each invocation's peaks. Then it holds the weights and a stage of the values.
#let ROOM = 1024 - ROWS - 2
var<workgroup> staged: array<vec4f, ${ROOM}>;

// A stage of the queries and keys is run-major, and its odd pitch avoids bank conflicts.
#let PITCH = ROWS + KEYS + 1
#let STAGE_RUNS = 8 if 8 * PITCH <= ROOM - LANES else 4
#let STAGE_KEYS = -(-KEYS // -(-KEYS // ((ROOM - 4 * LANES) // WIDTH)))
const PEAKS = ${ROOM - LANES}u;
const VALUES = ${4 * LANES}u;

// Bit `4 * j + i` says that query `i` may not see key `j` of this invocation's four.
fn hidden_pairs(first_row: u32, first_key: u32) -> u32 {
    var hidden = 0u;
    for (var i = 0u; i < 4u; i++) {
        let row = rows[first_row + i];
        #for j in range(4)
        let key_${j} = first_key + ${j * KEY_LANES}u;
        let sees_${j} = (key_${j} < row.horizon) & is_allowed(row.mask, row.bias, key_${j});
        hidden |= select(${1 << 4 * j}u << i, 0u, sees_${j});
        #end
    }
    return hidden;
}

fn hides(hidden: u32, j: u32) -> vec4<bool> {
    return (vec4u(hidden >> (4u * j)) & vec4u(1u, 2u, 4u, 8u)) != vec4u();
}

#if VOTES
const SOME_SEEN = 1u;
const SOME_HIDDEN = 2u;

var<workgroup> votes: atomic<u32>;
var<workgroup> verdict: u32;

// Which of SOME_SEEN and SOME_HIDDEN hold for the whole tile.
fn vote(hidden: u32, lane: u32) -> u32 {
    atomicOr(&votes, select(0u, SOME_SEEN, hidden != 0xffffu) | select(0u, SOME_HIDDEN, hidden != 0u));
    workgroupBarrier();
    if lane == 0u {
        verdict = atomicExchange(&votes, 0u);
    }
    return workgroupUniformLoad(&verdict);
}

#end
fn stage_queries_and_keys(keys: u32, first_key: u32, first_run: u32, lane: u32) {
    let line = lane / ${STAGE_RUNS}u;
    let run = first_run + lane % ${STAGE_RUNS}u;
    let at = lane % ${STAGE_RUNS}u * ${PITCH}u + line;
    #let LINES = LANES // STAGE_RUNS
    #for n in range(0, ROWS, LINES)
    if ${f"line < {ROWS}u" if ROWS < LINES else "true"} {
        staged[at + ${n}u] = query_run(rows[line + ${n}u].query, 0u, run);
    }
    #end
    #for n in range(0, KEYS, LINES)
    staged[at + ${ROWS + n}u] = key_run(keys, first_key + line + ${n}u, run);
    #end
}

fn stage_values(values: u32, first_key: u32, lane: u32) {
    #for n in range(0, STAGE_KEYS * WIDTH, LANES)
    let n${n} = lane + ${n}u;
    if n${n} < ${STAGE_KEYS * WIDTH}u {
        staged[VALUES + n${n}] = value_run(values, first_key + n${n} / ${WIDTH}u, n${n} % ${WIDTH}u);
    }
    #end
}

fn work(group: u32, lane: u32) {
    // The last tiles go first, since under a causal mask they have the most keys.
    let first_row = (p.row_tiles - 1u - group % p.row_tiles) * ${ROWS}u;
    let key_head = group / p.row_tiles;
    let keys = key_start(key_head * p.group);
    let values = value_start(key_head * p.group);
    let own_rows = lane / ${KEY_LANES}u * 4u;
    let key_lane = lane % ${KEY_LANES}u;
    let first_sharer = lane - key_lane;

    if lane < ${ROWS}u {
        let row = min(first_row + lane, p.rows - 1u);
        let head = head_of(key_head, row);
        let position = row / p.group;
        rows[lane] = Row(
            query_start(head) + position * p.query_row_stride,
            horizon(position),
            mask_start(head, position),
            bias_start(head, position),
        );
    }
    #if VOTES
    if lane == 0u {
        atomicStore(&votes, 0u);
    }
    #end
    workgroupBarrier();

    #for i in range(4)
    #for c in range(VALUE_RUNS)
    var sum_${i}_${c} = vec4f();
    #end
    #end
    var peak = vec4f(HIDDEN);
    var total = vec4f(); // Of this invocation's keys alone.

    #if not VOTES
    let seen_by_all = horizon(first_row / p.group);
    #end
    let end = horizon((min(first_row + ${ROWS}u, p.rows) - 1u) / p.group);
    for (var first = 0u; first < end; first += ${KEYS}u) {
        #if VOTES
        let hidden = hidden_pairs(own_rows, first + key_lane);
        let found = vote(hidden, lane);
        if found == SOME_HIDDEN {
            continue;
        }
        let needs_mask = found != SOME_SEEN;
        #else
        let needs_mask = first + ${KEYS}u > seen_by_all;
        var hidden = 0u;
        if needs_mask {
            hidden = hidden_pairs(own_rows, first + key_lane);
        }
        #end

        #for j in range(4)
        var scores_${j} = vec4f();
        #end
        let key_runs = (p.key_size + 3u) / 4u;
        for (var first_run = 0u; first_run < key_runs; first_run += ${STAGE_RUNS}u) {
            workgroupBarrier();
            stage_queries_and_keys(keys, first, first_run, lane);
            workgroupBarrier();
            let stop = min(key_runs - first_run, ${STAGE_RUNS}u) * ${PITCH}u;
            for (var at = 0u; at < stop; at += ${PITCH}u) {
                #for i in range(4)
                let query_${i} = staged[at + own_rows + ${i}u];
                #end
                #for j in range(4)
                let key_${j} = staged[at + key_lane + ${ROWS + j * KEY_LANES}u];
                scores_${j} = vec4f(
                    #for i in range(4)
                    add_products(query_${i}, key_${j}, scores_${j}[${i}]),
                    #end
                );
                #end
            }
        }

        #for j in range(4)
        scores_${j} = vec4f(
            #for i in range(4)
            #let KEY = f"first + key_lane + {j * KEY_LANES}u"
            adjusted(scores_${j}[${i}] * p.scale, rows[own_rows + ${i}u].bias, ${KEY}),
            #end
        );
        #end
        if needs_mask {
            #for j in range(4)
            scores_${j} = select(scores_${j}, vec4f(HIDDEN), hides(hidden, ${j}u));
            #end
        }
        staged[PEAKS + lane] = max(max(scores_0, scores_1), max(scores_2, scores_3));
        workgroupBarrier();
        var next = peak;
        for (var other = first_sharer; other < first_sharer + ${KEY_LANES}u; other += 2u) {
            next = max(next, max(staged[PEAKS + other], staged[PEAKS + other + 1u]));
        }
        let keep = exp2(peak - next);
        peak = next;
        // A hidden key weighs 1 until its query has seen a key, and `keep` then clears the total.
        #for j in range(4)
        var weights_${j} = exp2(scores_${j} - next);
        #end
        total = total * keep + (weights_0 + weights_1 + weights_2 + weights_3);
        if needs_mask {
            #for j in range(4)
            weights_${j} = select(weights_${j}, vec4f(UNSEEN), hides(hidden, ${j}u));
            #end
        }
        #for j in range(4)
        staged[4u * first_sharer + key_lane + ${j * KEY_LANES}u] = weights_${j};
        #end
        #for i in range(4)
        #for c in range(VALUE_RUNS)
        sum_${i}_${c} *= keep[${i}];
        #end
        #end

        let key_count = min(end - first, ${KEYS}u);
        for (var first_key = 0u; first_key < key_count; first_key += ${STAGE_KEYS}u) {
            workgroupBarrier();
            stage_values(values, first + first_key, lane);
            workgroupBarrier();
            let count = min(key_count - first_key, ${STAGE_KEYS}u);
            #for NEEDS_MASK in (True, False)
            for (var key = 0u; key < select(0u, count, needs_mask == ${NEEDS_MASK}); key++) {
                let weights = staged[4u * first_sharer + first_key + key];
                #for c in range(VALUE_RUNS)
                let value_${c} = staged[VALUES + key * ${WIDTH}u + key_lane + ${c * KEY_LANES}u];
                #for i in range(4)
                #let IS_SEEN = f"!is_marked(weights[{i}], UNSEEN)" if NEEDS_MASK else "true"
                sum_${i}_${c} = add_if_seen(${IS_SEEN}, weights[${i}], value_${c}, sum_${i}_${c});
                #end
                #end
            }
            #end
        }
    }

    workgroupBarrier();
    staged[lane] = total;
    workgroupBarrier();
    total = vec4f();
    for (var other = first_sharer; other < first_sharer + ${KEY_LANES}u; other++) {
        total += staged[other];
    }
    #for i in range(4)
    #for c in range(VALUE_RUNS)
    sum_${i}_${c} = normalised(sum_${i}_${c}, total[${i}]);
    #end
    #end
    #let REGISTERS = [f"sum_{i}_{c}" for i in range(4) for c in range(VALUE_RUNS)]
    #let ROW = f"first_row + own_rows + n / {VALUE_RUNS}u"
    #let STATEMENT = f"store_row(key_head, {ROW}, key_lane + n % {VALUE_RUNS}u * {KEY_LANES}u, run);"
    #include matmul/each_register
}

#include workgroup
