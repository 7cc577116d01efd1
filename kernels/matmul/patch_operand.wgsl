// Implicit GEMM: a convolution's im2col matrix as the right operand, read straight from the image.
// A line is an output position (image, y, x), a depth is a tap (channel, y, x), a batch is a group.

struct Patches { start: vec4u, y: vec4i, x: vec4i }

fn ${NAME}_cursor(group: u32, line: u32) -> Patches {
    let lines = min(line + vec4u(0u, 1u, 2u, 3u), vec4u(p.columns - 1u));
    let rows = lines / p.out_width;
    let y = vec4i(rows % p.out_height * p.step_y - p.pad_y);
    let x = vec4i(lines % p.out_width * p.step_x - p.pad_x);
    let image = p.image_offset + group * p.group_stride + rows / p.out_height * p.image_stride;
    return Patches(image + vec4u(y) * p.y_stride + vec4u(x) * p.x_stride, y, x);
}

fn ${NAME}_tap(patches: Patches, k: u32) -> Run {
    let row = k / p.filter_width;
    let y = row % p.filter_height * p.dilation_y;
    let x = k % p.filter_width * p.dilation_x;
    // A position in the padding before the image is negative, and wraps to a large one.
    let inside = (vec4u(patches.y) + y < vec4u(p.height))
        & (vec4u(patches.x) + x < vec4u(p.width))
        & vec4(k < p.depth);
    let shift = row / p.filter_height * p.channel_stride + y * p.y_stride + x * p.x_stride;
    let i = select(vec4u(p.image_offset), patches.start + shift, inside);
    return select(Run(), Run(${", ".join(f"load_{NAME}(i.{lane})" for lane in "xyzw")}), inside);
}

fn ${NAME}_block(patches: Patches, k: u32) -> Block {
    return Block(
        #for j in range(DEPTHS)
        ${NAME}_tap(patches, k + ${j}u),
        #end
    );
}
