// Decodes GGUF's blocks, whose layouts `runtime/reference/ggml_blocks.py` gives. The includer
// defines `words(block, byte, further)`, the sixteen bytes from an even `byte + further`, and
// `pair(block, byte)`, whose low half is the two bytes from there. The driver drops unused loads.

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

// The `float16` in the low half of a word. `unpack2x16float` may flush a subnormal one to zero,
// and that is the scale of any Q6_K block whose weights are all under 0.25.
fn scale_of(word: u32) -> f32 {
    let magnitude = word & 0x7fffu;
    let subnormal = f32(i32(magnitude)) * select(0x1p-24f, -0x1p-24f, (word & 0x8000u) != 0u);
    return select(unpack2x16float(word).x, subnormal, magnitude < 0x400u);
}

// The values of a block's `group` of 32 from k, a multiple of four, to the next multiple of sixteen.
// What depends only on the group is computed once for both of its halves.
fn piece(block: u32, group: u32, k: u32) -> Piece {
    #if BLOCK == "Q8_0"
    return Piece(words(block, 2u, k), scale_of(pair(block, 0u)), 0.0);
    #elif BLOCK in ("Q4_0", "Q4_1", "Q5_0", "Q5_1")
    var levels = fields(words(block, ${BYTES - 16}u, k % 16u), k / 16u * 4u, 4u);
    #if BLOCK in ("Q5_0", "Q5_1")
    let high = pair(block, ${BYTES - 20}u + k / 16u * 2u) >> (k % 16u);
    let nibbles = (vec4u(high) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
    levels |= (nibbles * 0x02040810u) & vec4u(0x10101010u); // Each bit goes to its own byte.
    #end
    #if BLOCK in ("Q4_1", "Q5_1")
    return Piece(levels, scale_of(pair(block, 0u)), -scale_of(pair(block, 2u)));
    #else
    return Piece(centred(levels, ${8 if BLOCK == "Q4_0" else 16}u), scale_of(pair(block, 0u)), 0.0);
    #end
    #elif BLOCK == "Q2_K"
    let levels = fields(words(block, 16u + group / 4u * 32u, k), group % 4u * 2u, 2u);
    let steps = (vec2u(pair(block, group * 2u) >> (k / 16u * 8u)) >> vec2u(0u, 4u)) & vec2u(15u);
    let factors = vec2f(scale_of(pair(block, 80u)), scale_of(pair(block, 82u))) * vec2f(steps);
    return Piece(levels, factors.x, factors.y);
    #elif BLOCK == "Q3_K"
    let low = fields(words(block, 32u + group / 4u * 32u, k), group % 4u * 2u, 2u);
    let high = fields(words(block, 0u, k), group, 1u);
    let nibble = pair(block, 96u + group % 4u * 2u) >> (k / 16u * 8u + group / 4u * 4u);
    let upper = pair(block, 104u + group % 2u * 2u) >> (k / 16u * 8u + group / 2u * 2u);
    let steps = f32(i32((nibble & 15u) | ((upper & 3u) << 4u)) - 32);
    return Piece(centred(low | (high << vec4u(2u)), 4u), scale_of(pair(block, 108u)) * steps, 0.0);
    #elif BLOCK in ("Q4_K", "Q5_K")
    let header = words(block, 0u, 0u);
    let bytes = header.yzw >> vec3u(group % 4u * 8u);
    let later = ((bytes.xy >> vec2u(2u)) & vec2u(48u)) | (vec2u(bytes.z, bytes.z >> 4u) & vec2u(15u));
    let steps = vec2i(select(later, bytes.xy & vec2u(63u), group < 4u));
    let factors = vec2f(scale_of(header.x), scale_of(header.x >> 16u)) * vec2f(steps);
    #let START = 16 if BLOCK == "Q4_K" else 48
    var levels = fields(words(block, ${START}u + group / 2u * 32u, k), group % 2u * 4u, 4u);
    #if BLOCK == "Q5_K"
    levels |= fields(words(block, 16u, k), group, 1u) << vec4u(4u);
    #end
    return Piece(levels, factors.x, factors.y);
    #elif BLOCK == "Q6_K"
    let low = fields(words(block, group / 4u * 64u + group % 2u * 32u, k), group / 2u % 2u * 4u, 4u);
    let high = fields(words(block, 128u + group / 4u * 32u, k), group % 4u * 2u, 2u);
    let steps = levels_of(pair(block, 192u + group * 2u) >> (k / 16u * 8u)).x;
    return Piece(centred(low | (high << vec4u(4u)), 32u), scale_of(pair(block, 208u)) * steps, 0.0);
    #elif BLOCK == "TQ2_0"
    let levels = fields(words(block, group / 4u * 32u, k), group % 4u * 2u, 2u);
    return Piece(centred(levels, 1u), scale_of(pair(block, 64u)), 0.0);
    #elif BLOCK == "REPACKED"
    let bits = (pair(block, k / 16u * 4u) & 0xffffu) | (pair(block, k / 16u * 4u + 2u) << 16u);
    return Piece(words(block, 8u, k), bitcast<f32>(bits), 0.0);
    #end
}
