// Serial scan. One invocation takes one chunk of the middle axis of `x`, `outer length inner`.
// With CARRIES, `carries` is `chunks outer inner`: the scan of the chunks' totals.

fn run(task: u32) {
    let column = task % p.inner;
    let chunk = task / p.inner % p.chunks;
    let row = task / p.inner / p.chunks;
    var carry = ${TYPE}(${START});
#if CARRIES
    if chunk > 0u {
        carry = load_carries(((chunk - 1u) * p.outer + row) * p.inner + column);
    }
#end
    let source = p.offset + row * p.outer_stride + column * p.inner_stride;
    let destination = row * p.length * p.inner + column;
    // The carry joins last: it may be so large that single elements would be rounded away.
    var running = ${TYPE}(${START});
    for (var i = chunk * p.chunk; i < min((chunk + 1u) * p.chunk, p.length); i++) {
        running ${OPERATOR}= load_x(source + i * p.stride);
        store(destination + i * p.inner, carry ${OPERATOR} running);
    }
}

#include invocation
