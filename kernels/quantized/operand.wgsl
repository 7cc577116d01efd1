// Quantised rows as a GEMM operand. They are decoded in registers, as they are loaded.
#include quantized/rows

fn ${NAME}_cursor(batch: u32, line: u32) -> vec4u {
    return vec4u(row_start(line), row_start(line + 1u), row_start(line + 2u), row_start(line + 3u));
}

fn ${NAME}_block(cursor: vec4u, k: u32) -> Block {
    #for i in range(4)
    let line_${i} = values_at(cursor[${i}], select(0u, k, has_depth(k)));
    #end
    return Block(
        #for j in range(DEPTHS)
        #let VALUES = ", ".join(f"line_{i}[{j // 4}][{j % 4}]" for i in range(4))
        select(Run(), Run(${VALUES}), has_depth(k + ${j}u)),
        #end
    );
}
