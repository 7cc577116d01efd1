// The entry point of a kernel with one task for each invocation.
@compute @workgroup_size(${WORKGROUP})
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) local: u32,
) {
    let task = ((id.z * grid.y + id.y) * grid.x + id.x) * ${WORKGROUP}u + local;
    if task < p.tasks {
        run(task);
    }
}
