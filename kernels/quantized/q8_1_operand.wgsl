// Vectors from quantize_q8_1, as the left operand of `products.wgsl`.

fn left_cursor(batch: u32, line: u32) -> vec4u {
    return vec4u(line * (p.depth / 32u * 3u));
}

// The piece's `minimum` holds the sum of its values, which the weights' minimum multiplies.
fn left_block(cursor: vec4u, k: u32) -> Piece {
    let group = cursor.x + k / 32u * 3u;
    let header = bitcast<vec4f>(load4_left(group));
    let half = k / 16u % 2u;
    return Piece(load4_left(group + 1u + half), header.x, select(header.y, header.z, half == 1u));
}
