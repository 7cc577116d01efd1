// An unaligned vector load: the four elements from position `i`, which may straddle two vectors.
fn load_run_${NAME}(i: u32) -> ${TYPE} {
    var run = ${LOAD}(i / 4u);
    if i % 4u != 0u {
        let next = ${LOAD}(i / 4u + 1u);
        run = select(vec4(run.zw, next.xy), vec4(run.yzw, next.x), i % 4u == 1u);
        run = select(run, vec4(run.yzw, next.z), i % 4u == 3u);
    }
    return run;
}
