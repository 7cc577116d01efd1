// Scatter-add as a segmented sum. It adds `values`, which is `outer count inner`, into the indexed
// rows of `result`, always in the same order. `sorted` holds the indices in ascending order, and
// `order` where each came from, so the values for one row form a segment.
//
// One invocation sums ${LANES} of the `inner` columns over part of a segment. A pass reads partial
// sums at each segment's start and at every multiple of `p.step` (the FIRST reads the values), and
// joins them up to the next multiple of `p.reach`. The LAST covers all, and adds to the result.
#let WIDE = "4" if LANES == 4 else ""

fn term(outer: u32, i: u32, column: u32) -> ${TYPE} {
#if FIRST
    let row = p.offset + outer * p.outer_stride + u32(load_order(i)) * p.count_stride;
    return load${WIDE}_values((row + column * p.inner_stride) / ${LANES}u);
#else
    return load${WIDE}_sums(((outer * p.count + i) * p.inner + column) / ${LANES}u);
#end
}

fn run(task: u32) {
    let column = task * ${LANES}u % p.inner;
    let first = task * ${LANES}u / p.inner % p.count;
    let outer = task * ${LANES}u / p.inner / p.count;
    let index = load_sorted(first);
    if first % p.reach != 0u && load_sorted(first - 1u) == index {
        return;
    }
    let end = min(first - first % p.reach + p.reach, p.count);
    // By blocks of terms, since the rounding error of a running sum grows with its length.
    var sum = ${TYPE}();
    var block = term(outer, first, column);
    var terms = 1u;
    for (var i = first - first % p.step + p.step; i < end; i += p.step) {
        if load_sorted(i) != index {
            break;
        }
        if terms % 32u == 0u {
            sum ${OPERATOR}= block;
            block = ${TYPE}();
        }
        block ${OPERATOR}= term(outer, i, column);
        terms++;
    }
    sum ${OPERATOR}= block;
#if LAST
    let place = ((outer * p.rows + u32(index)) * p.inner + column) / ${LANES}u;
    store${WIDE}_result(place, rounded(load${WIDE}_result(place) ${OPERATOR} sum));
#else
    store${WIDE}_sums(task, sum);
#end
}

#include invocation
