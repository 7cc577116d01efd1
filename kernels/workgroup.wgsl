// The entry point of a kernel with one task for each workgroup.
@compute @workgroup_size(${LANES})
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {
    let group = id.x + grid.x * (id.y + grid.y * id.z);
    if group < p.groups {
        work(group, lane);
    }
}
