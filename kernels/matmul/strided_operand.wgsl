// A strided GEMM operand, as lines (rows on the left, columns on the right) by depth.
// A cursor is the offsets of four consecutive lines. Results past the last line are not stored.
// VECTORS names the axis whose runs start on a `vec4` of the buffer: "lines", "depth" or "".

fn ${NAME}_cursor(batch: u32, line: u32) -> vec4u {
    var start = p.${NAME}_offset;
    if batch > 0u {
        start += batch % p.${NAME}_inner_size * p.${NAME}_inner_stride
            + batch / p.${NAME}_inner_size % p.${NAME}_middle_size * p.${NAME}_middle_stride
            + batch / p.${NAME}_inner_size / p.${NAME}_middle_size * p.${NAME}_outer_stride;
    }
    let lines = min(line + vec4u(0u, 1u, 2u, 3u), vec4u(p.${NAME}_lines - 1u));
    return start + lines * p.${NAME}_line_stride;
}

// Item j has the four lines at depth k + j, or zeros past the end. k is a multiple of four.
fn ${NAME}_block(cursor: vec4u, k: u32) -> Block {
    #if VECTORS == "depth"
    // A line at a time: lines that are 4 KiB apart evict each other from a CPU's cache.
    #for i in range(4)
    #for j in range(0, DEPTHS, 4)
    let line_${i}_${j // 4} = load4_${NAME}(cursor[${i}] / 4u + nearest_depth(k + ${j}u) / 4u);
    #end
    #end
    #end
    #for j in range(DEPTHS)
    #if VECTORS == "depth"
    let at_${j} = Run(${", ".join(f"line_{i}_{j // 4}[{j % 4}]" for i in range(4))});
    #else
    let i${j} = cursor + nearest_depth(k + ${j}u) * p.${NAME}_depth_stride;
    #if VECTORS == "lines"
    let at_${j} = load4_${NAME}(i${j}.x / 4u);
    #else
    let at_${j} = Run(${", ".join(f"load_{NAME}(i{j}.{lane})" for lane in "xyzw")});
    #end
    #end
    #end
    return Block(
        #for j in range(DEPTHS)
        select(Run(), at_${j}, has_depth(k + ${j}u)),
        #end
    );
}
