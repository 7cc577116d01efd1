// Decodes GGUF's blocks, whose layouts `runtime/reference/ggml_blocks.py` gives. The includer
// defines `words(block, byte)`: sixteen bytes from an even offset. The driver drops unused loads.

// A value is its level times the scale, less the minimum. The levels are signed bytes.
struct Piece { levels: vec4u, scale: f32, minimum: f32 }

fn levels_of(word: u32) -> vec4f {
    return vec4f((vec4i(bitcast<i32>(word)) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
}

// A field of `bits` from each byte.
fn fields(bytes: vec4u, shift: u32, bits: u32) -> vec4u {
    return (bytes >> vec4u(shift)) & vec4u(((1u << bits) - 1u) * 0x01010101u);
}

// SWAR subtraction from each byte. Its top bit stops the borrow from reaching the next.
fn centred(bytes: vec4u, zero: u32) -> vec4u {
    return (bytes + (0x80u - zero) * 0x01010101u) ^ vec4u(0x80808080u);
}

// The values of a block from k, a multiple of four, up to the next multiple of sixteen.
fn piece(block: u32, k: u32) -> Piece {
    #if BLOCK == "Q8_0"
    return Piece(words(block, 2u + k), unpack2x16float(words(block, 0u).x).x, 0.0);
    #elif BLOCK == "Q4_0"
    let levels = fields(words(block, 2u + k % 16u), k / 16u * 4u, 4u);
    return Piece(centred(levels, 8u), unpack2x16float(words(block, 0u).x).x, 0.0);
    #elif BLOCK == "Q5_0"
    let nibbles = (vec4u(words(block, 2u).x >> k) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
    let fifths = (nibbles * 0x02040810u) & vec4u(0x10101010u); // Each bit goes to its own byte.
    let levels = fifths | fields(words(block, 6u + k % 16u), k / 16u * 4u, 4u);
    return Piece(centred(levels, 16u), unpack2x16float(words(block, 0u).x).x, 0.0);
    #elif BLOCK in ("Q4_K", "Q5_K")
    let header = words(block, 0u);
    let bytes = header.yzw >> vec3u(k / 32u % 4u * 8u);
    let later = ((bytes.xy >> vec2u(2u)) & vec2u(48u)) | (vec2u(bytes.z, bytes.z >> 4u) & vec2u(15u));
    let steps = vec2i(select(later, bytes.xy & vec2u(63u), k < 128u));
    let factors = unpack2x16float(header.x) * vec2f(steps);
    #let START = 16 if BLOCK == "Q4_K" else 48
    var levels = fields(words(block, ${START}u + k / 64u * 32u + k % 32u), k / 32u % 2u * 4u, 4u);
    #if BLOCK == "Q5_K"
    levels |= fields(words(block, 16u + k % 32u), k / 32u, 1u) << vec4u(4u);
    #end
    return Piece(levels, factors.x, factors.y);
    #elif BLOCK == "Q6_K"
    let low = fields(words(block, k / 128u * 64u + k % 64u), k / 64u % 2u * 4u, 4u);
    let high = fields(words(block, 128u + k / 128u * 32u + k % 32u), k / 32u % 4u * 2u, 2u);
    let steps = levels_of(words(block, 192u + k / 32u * 2u).x >> (k / 16u % 2u * 8u)).x;
    let scale = unpack2x16float(words(block, 208u).x).x * steps;
    return Piece(centred(low | (high << vec4u(4u)), 32u), scale, 0.0);
    #elif BLOCK == "TQ2_0"
    let levels = fields(words(block, k / 128u * 32u + k % 32u), k / 32u % 4u * 2u, 2u);
    return Piece(centred(levels, 1u), unpack2x16float(words(block, 64u).x).x, 0.0);
    #end
}
