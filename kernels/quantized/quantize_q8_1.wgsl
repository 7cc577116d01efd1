// Q8_1 quantisation, after an RMSNorm if NORMALISES. One workgroup takes one row. Each 32 values
// become three vectors: their scale and the sums of their halves, and then their signed bytes.

#if NORMALISES
var<workgroup> partial: array<f32, ${LANES}>;
#end

fn run_of_x(row: u32, k: u32) -> vec4f {
    let i = p.x_offset + row * p.x_row_stride + (k + vec4u(0u, 1u, 2u, 3u)) * p.x_stride;
    return vec4f(load_x(i.x), load_x(i.y), load_x(i.z), load_x(i.w));
}

fn run_at(row: u32, k: u32, factor: f32) -> vec4f {
    #if NORMALISES
    let i = p.weight_offset + row * p.weight_row_stride + (k + vec4u(0u, 1u, 2u, 3u)) * p.weight_stride;
    let weight = vec4f(load_weight(i.x), load_weight(i.y), load_weight(i.z), load_weight(i.w));
    return run_of_x(row, k) * factor * weight;
    #else
    return run_of_x(row, k);
    #end
}

fn work(row: u32, lane: u32) {
    var factor = 1.0;
    #if NORMALISES
    var squares = 0.0;
    for (var k = lane * 4u; k < p.depth; k += ${4 * LANES}u) {
        let run = run_of_x(row, k);
        squares += dot(run, run);
    }
    partial[lane] = squares;
    workgroupBarrier();
    squares = 0.0;
    for (var other = 0u; other < ${LANES}u; other++) {
        squares += partial[other];
    }
    factor = inverseSqrt(squares / p.divisor + p.epsilon);
    #end

    for (var k = lane * 32u; k < p.depth; k += ${32 * LANES}u) {
        // Compared as bits, so that a NaN or an infinity becomes the scale and is not lost.
        var peaks = vec4u();
        var is_whole = true;
        #for n in range(8)
        let run_${n} = run_at(row, k + ${4 * n}u, factor);
        peaks = max(peaks, bitcast<vec4u>(run_${n}) & vec4u(0x7fffffffu));
        is_whole &= all(run_${n} == round(run_${n}));
        #end
        let peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
        // Values that are bytes already, as BitNet's are, stay exact.
        is_whole &= peak <= bitcast<u32>(127f);
        let scale = select(bitcast<f32>(peak) / 127.0, 1.0, is_whole);
        var sums = vec2f();
        #for n in range(8)
        let levels_${n} = clamp(round(run_${n} / max(scale, 1e-37)), vec4f(-127.0), vec4f(127.0));
        sums[${n // 4}] += dot(levels_${n}, vec4f(scale));
        #end
        let group = (row * (p.depth / 32u) + k / 32u) * 3u;
        store4_rounded(group, bitcast<vec4u>(vec4f(scale, sums, 0.0)));
        #for half in range(2)
        store4_rounded(group + ${1 + half}u, vec4u(
            #for n in range(4 * half, 4 * half + 4)
            pack4xI8(vec4i(levels_${n})),
            #end
        ));
        #end
    }
}

#include workgroup
