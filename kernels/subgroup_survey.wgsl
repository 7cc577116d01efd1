// Checks that each subgroup is a full range of consecutive invocations, in order. That is
// usual, but WGSL does not promise it. Every invocation must call this before anything else.

var<workgroup> scattered_invocations: atomic<u32>;

fn survey_subgroups(local: u32, member: u32, size: u32) {
    if local == 0u {
        atomicStore(&scattered_invocations, 0u); // wgpu leaves old data in workgroup memory.
    }
    workgroupBarrier();
    let is_whole = subgroupAdd(1u) == min(size, ${SIZE}u);
    let is_one_run = subgroupBroadcastFirst(local / size) == local / size;
    if !is_whole || !is_one_run || member != local % size {
        atomicAdd(&scattered_invocations, 1u);
    }
}
