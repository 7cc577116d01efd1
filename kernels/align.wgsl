// Repacks a GEMM operand into lines padded to whole vectors. One invocation copies a 4x4 block.

alias Run = vec4<${SCALAR}>;
alias Block = array<Run, 4>;

#let IS_LAYER = False
#include matmul/depth

fn run(task: u32) {
    let run = task % p.runs;
    let line = task / p.runs % p.line_blocks * 4u;
    let batch = task / p.runs / p.line_blocks;
    let block = source_block(source_cursor(batch, line), run * 4u);
    let first = (batch * p.line_blocks * 4u + line) * p.runs + run;
    #for i in range(4)
    store4_aligned(first + ${i}u * p.runs, Run(${", ".join(f"block[{j}][{i}]" for j in range(4))}));
    #end
}

#include invocation
