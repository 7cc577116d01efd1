// The inner loop of a quantised GEMV: STEP depths of one vector, times four rows. A scale is
// applied once for sixteen products, and with INTEGERS those are four dot4I8Packed.
//
// If LOADS is "blocks", a step is a whole block, which is first loaded into registers. That suits
// lavapipe. With "vectors", for a GPU, neighbouring invocations take neighbouring groups of 32.
#include quantized/operand

#if LOADS == "blocks"
#let WORDS = -(-BYTES // 4)
#let VECTORS = BYTES // 16 if IS_ALIGNED else -(-(BYTES + 14) // 16)
// Indexed only by constants, and so in registers. The padding is for words that go unused.
var<private> held: array<u32, ${WORDS + 4}>;

fn hold(block: u32) {
    #for v in range(VECTORS)
    let v${v} = load4_packed(block / 8u + ${v}u);
    #end
    #let LOADED = [f"v{v}.{lane}" for v in range(VECTORS) for lane in "xyzw"] + ["0u"] * 4
    #for w in range(WORDS)
    #if IS_ALIGNED
    held[${w}] = ${LOADED[w]};
    #else
    // Shifts the block down to the start, by eight bytes, then four, then two.
    #for i in range(w + 2 if w else 0, w + 3)
    let by_8_${i} = select(${LOADED[i]}, ${LOADED[i + 2]}, (block & 4u) != 0u);
    #end
    #for i in range(w + 1 if w else 0, w + 2)
    let by_4_${i} = select(by_8_${i}, by_8_${i + 1}, (block & 2u) != 0u);
    #end
    held[${w}] = select(by_4_${w}, (by_4_${w} >> 16u) | (by_4_${w + 1} << 16u), (block & 1u) != 0u);
    #end
    #end
}

fn words(block: u32, byte: u32, further: u32) -> vec4u {
    let i = (byte + further) / 4u;
    let whole = vec4u(held[i], held[i + 1u], held[i + 2u], held[i + 3u]);
    let next = vec4u(whole.yzw, held[i + 4u]);
    return select(whole, (whole >> vec4u(16u)) | (next << vec4u(16u)), byte % 4u == 2u);
}

fn pair(block: u32, byte: u32) -> u32 {
    return held[byte / 4u] >> (byte % 4u * 8u);
}

#else
// `further` is 0 or 16, so a group's two halves share the vector between them.
fn words(block: u32, byte: u32, further: u32) -> vec4u {
    let at = block + byte / 2u;
    let first = load4_packed(at / 8u + further / 16u);
    #if IS_ALIGNED
    return first;
    #else
    // Shifts two vectors down, by eight bytes, then four, then two.
    let second = load4_packed(at / 8u + (further / 16u + 1u));
    let by_8 = select(first, vec4u(first.zw, second.xy), (at & 4u) != 0u);
    let after = select(second.xy, second.zw, (at & 4u) != 0u);
    let by_4 = select(by_8, vec4u(by_8.yzw, after.x), (at & 2u) != 0u);
    let next = vec4u(by_4.yzw, select(after.x, after.y, (at & 2u) != 0u));
    return select(by_4, (by_4 >> vec4u(16u)) | (next << vec4u(16u)), (at & 1u) != 0u);
    #end
}

#end
#let HAS_MINIMUM = BLOCK in ("Q4_1", "Q5_1", "Q2_K", "Q4_K", "Q5_K")
#if INTEGERS
fn weighted(weights: Piece, vector: Piece) -> f32 {
    var sum = 0;
    #for n in range(4)
    sum += dot4I8Packed(weights.levels[${n}], vector.levels[${n}]);
    #end
    #if HAS_MINIMUM
    return f32(sum) * weights.scale * vector.scale - weights.minimum * vector.minimum;
    #else
    return f32(sum) * weights.scale * vector.scale;
    #end
}
#else
fn weighted(weights: Piece, vector: Block) -> f32 {
    var sum = 0.0;
    #for j in range(16)
    sum = fma(levels_of(weights.levels[${j // 4}])[${j % 4}], vector[${j}].x, sum);
    #end
    #if HAS_MINIMUM
    let total = ${" + ".join(f"vector[{j}].x" for j in range(16))};
    return sum * weights.scale - weights.minimum * total;
    #else
    return sum * weights.scale;
    #end
}
#end

fn products(vector: vec4u, rows: vec4u, k: u32) -> Run {
    #for j in range(0, STEP, 16)
    let vector_${j} = left_block(vector, k + ${j}u);
    #end
    var sums = Run();
    #if LOADS == "blocks"
    // Not unrolled: four blocks of 256 take Mesa 22 eight seconds to compile.
    var rest = rows;
    for (var i = 0u; i < 4u; i++) {
        hold(block_at(rest.x, k));
        var sum = 0.0;
        #for j in range(0, STEP, 16)
        sum += weighted(piece(0u, ${j // 32}u, ${j % 32}u), vector_${j});
        #end
        sums = Run(sums.yzw, sum);
        rest = rest.yzwx;
    }
    #else
    #for i in range(4)
    #for j in (0, 16)
    sums[${i}] += weighted(piece(block_at(rows[${i}], k), k % ${ELEMENTS}u / 32u, ${j}u), vector_${j});
    #end
    #end
    #end
    return sums;
}
