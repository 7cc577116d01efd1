// One operand of a product, as lines (rows on the left, columns on the right) by depth.
// A cursor stands at four neighbouring lines. Lines past the last give values that nobody stores.
// VECTORS names the axis whose runs start on a `vec4` of the buffer: "lines", "depth" or "".

fn ${NAME}_cursor(batch: u32, line: u32) -> vec4u {
    let start = p.${NAME}_offset
        + batch % p.${NAME}_inner_size * p.${NAME}_inner_stride
        + batch / p.${NAME}_inner_size % p.${NAME}_middle_size * p.${NAME}_middle_stride
        + batch / p.${NAME}_inner_size / p.${NAME}_middle_size * p.${NAME}_outer_stride;
    let lines = min(line + vec4u(0u, 1u, 2u, 3u), vec4u(p.${NAME}_lines - 1u));
    return start + lines * p.${NAME}_line_stride;
}

// Item j has the four lines at depth k + j, or zeros past the end. k is a multiple of four.
fn ${NAME}_block(cursor: vec4u, k: u32) -> Block {
    #if VECTORS == "depth"
    #for i in range(4)
    let line_${i} = load4_${NAME}((cursor[${i}] + min(k, p.depth - 1u)) / 4u);
    #end
    #end
    #for j in range(4)
    #if VECTORS == "depth"
    let at_${j} = Run(line_0[${j}], line_1[${j}], line_2[${j}], line_3[${j}]);
    #else
    let i${j} = cursor + min(k + ${j}u, p.depth - 1u) * p.${NAME}_depth_stride;
    #if VECTORS == "lines"
    let at_${j} = load4_${NAME}(i${j}.x / 4u);
    #else
    let at_${j} = Run(${", ".join(f"load_{NAME}(i{j}.{lane})" for lane in "xyzw")});
    #end
    #end
    #end
    return Block(
        #for j in range(4)
        select(Run(), at_${j}, k + ${j}u < p.depth),
        #end
    );
}
