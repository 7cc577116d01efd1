// An all-reduce among the invocations that share a row, by subgroup shuffles or by a tree.
// There are `p.sharers` of them, a power of two, and they lie `p.spacing` apart in the workgroup.
// Every invocation of the workgroup must call it. `${NAME}_of_pair` joins two results.

var<workgroup> ${NAME}_parts: array<${TYPE}, ${SIZE}>;

fn ${NAME}_of_sharers(own: ${TYPE}, local: u32, sharer: u32${", subgroup_size: u32" if SUBGROUPS else ""}) -> ${TYPE} {
    var whole = own;
    workgroupBarrier(); // An earlier reduction may still be reading.
#if SUBGROUPS
    // The sharers are neighbours. Shuffles join them only if a subgroup is a run of neighbours too.
    let shuffled = min(subgroup_size, p.sharers);
    for (var distance = 1u; distance < shuffled; distance *= 2u) {
        whole = ${NAME}_of_pair(whole, subgroupShuffleXor(whole, distance));
    }
    let is_scattered = atomicLoad(&scattered_invocations) > 0u;
    let width = select(shuffled, 1u, is_scattered);
    ${NAME}_parts[local] = select(whole, own, is_scattered);
    workgroupBarrier();
    let first = local - sharer;
    whole = ${NAME}_parts[first];
    for (var other = width; other < p.sharers; other += width) {
        whole = ${NAME}_of_pair(whole, ${NAME}_parts[first + other]);
    }
    return whole;
#else
    ${NAME}_parts[local] = whole;
    for (var half = p.sharers / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if sharer < half {
            whole = ${NAME}_of_pair(whole, ${NAME}_parts[local + half * p.spacing]);
            ${NAME}_parts[local] = whole;
        }
    }
    workgroupBarrier();
    return ${NAME}_parts[local - sharer * p.spacing];
#end
}
