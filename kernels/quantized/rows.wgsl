// Random access into rows of quantised blocks. A position counts pairs of bytes, because a
// block may start in the middle of a word.
//
// LOADS is the unit of a load: "words", or in a GEMV "vectors" or "blocks", which it then defines.

fn row_start(line: u32) -> u32 {
    return 2u * (p.packed_offset + min(line, p.packed_lines - 1u) * p.packed_stride);
}

fn block_at(row: u32, k: u32) -> u32 {
    return row + k / ${ELEMENTS}u * ${BYTES // 2}u;
}

#if LOADS != "blocks"
fn pair(block: u32, byte: u32) -> u32 {
    let at = block + byte / 2u;
    return load_packed(at / 2u) >> (at % 2u * 16u);
}

#end
#if LOADS == "words"
fn words(block: u32, byte: u32, further: u32) -> vec4u {
    let at = block + (byte + further) / 2u;
    let i = at / 2u;
    let whole = vec4u(load_packed(i), load_packed(i + 1u), load_packed(i + 2u), load_packed(i + 3u));
    #if BYTES % 4 == 0 or ELEMENTS == 1
    return whole;
    #else
    let next = vec4u(whole.yzw, load_packed(i + 4u));
    return select(whole, (whole >> vec4u(16u)) | (next << vec4u(16u)), at % 2u == 1u);
    #end
}

#end
#if ELEMENTS > 1
#include quantized/blocks

#end
// ${DEPTHS} values of a row from k, which is a multiple of that.
fn values_at(row: u32, k: u32) -> array<vec4f, ${DEPTHS // 4}> {
    #if ELEMENTS > 1
    let part = piece(block_at(row, k), k % ${ELEMENTS}u / 32u, k % 32u);
    #end
    #for n in range(DEPTHS // 4)
    #if ELEMENTS > 1
    let run_${n} = levels_of(part.levels[${n}]) * part.scale - part.minimum;
    #elif BLOCK == "F16"
    let pairs_${n} = words(row, 2u * k, ${8 * n}u);
    let run_${n} = vec4f(unpack2x16float(pairs_${n}.x), unpack2x16float(pairs_${n}.y));
    #else
    let pairs_${n} = words(row, 2u * k, ${8 * n}u).xxyy << vec4u(16u, 0u, 16u, 0u);
    let run_${n} = bitcast<vec4f>(pairs_${n} & vec4u(0xffff0000u));
    #end
    #end
    return array(${", ".join(f"run_{n}" for n in range(DEPTHS // 4))});
}
