// Hillis-Steele scan. One workgroup takes one chunk, an element to each invocation, so that its
// loads and stores coalesce. The operands are those of scan.wgsl, and `inner` is 1.

var<workgroup> running: array<${TYPE}, ${LANES}>;

fn work(group: u32, lane: u32) {
    let chunk = group % p.chunks;
    let row = group / p.chunks;
    let i = chunk * ${LANES}u + lane;
    var own = load_x(p.offset + row * p.outer_stride + min(i, p.length - 1u) * p.stride);
    for (var distance = 1u; distance < min(p.length, ${LANES}u); distance *= 2u) {
        running[lane] = own;
        workgroupBarrier();
        if lane >= distance {
            own ${OPERATOR}= running[lane - distance];
        }
        workgroupBarrier();
    }
#if CARRIES
    if chunk > 0u {
        own ${OPERATOR}= load_carries((chunk - 1u) * p.outer + row);
    }
#end
    if i < p.length {
        store(row * p.length + i, own);
    }
}

#include workgroup
