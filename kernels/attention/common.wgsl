// Loads and masking for the attention kernels. `head` counts batches and query heads together,
// scores are base-2 logarithms, and a run is four consecutive elements of a query, key or value.

// The score of a key that the query may not see. It is finite, so that differences are too.
const HIDDEN = -3e38;
// In place of such a key's weight.
const UNSEEN = -1.0;

// Compares bits, since a driver may find a NaN equal to anything.
fn is_marked(x: f32, mark: f32) -> bool {
    return bitcast<u32>(x) == bitcast<u32>(mark);
}

#for NAME, VECTORS in (("query", QUERY_VECTORS), ("key", KEY_VECTORS), ("value", VALUE_VECTORS))
#let SIZE = "value_size" if NAME == "value" else "key_size"
#let ROWS = "queries" if NAME == "query" else "keys"
fn ${NAME}_start(head: u32) -> u32 {
    let own = head % p.heads${"" if NAME == "query" else " / p.group"};
    return p.${NAME}_offset + head / p.heads * p.${NAME}_batch_stride + own * p.${NAME}_head_stride;
}

// Zeros past the end of a row, and past the last row.
fn ${NAME}_run(start: u32, row: u32, run: u32) -> vec4f {
    let at = start + min(row, p.${ROWS} - 1u) * p.${NAME}_row_stride;
    let length = select(0u, p.${SIZE}, row < p.${ROWS});
    #if VECTORS
    let loaded = load4_${NAME}(at / 4u + min(run, p.${SIZE} / 4u - 1u));
    return select(vec4f(), loaded, run * 4u < length);
    #else
    let wanted = run * 4u + vec4u(0u, 1u, 2u, 3u);
    let i = at + min(wanted, vec4u(p.${SIZE} - 1u)) * p.${NAME}_item_stride;
    let loaded = vec4f(${", ".join(f"load_{NAME}(i.{lane})" for lane in "xyzw")});
    return select(vec4f(), loaded, wanted < vec4u(length));
    #end
}

#end
// One past the last key that a causal query may see.
fn horizon(query: u32) -> u32 {
    return u32(clamp(i32(query + p.lead) + 1, 0, i32(p.keys)));
}

#for NAME, IS_GIVEN in (("mask", MASKED), ("bias", BIASED))
fn ${NAME}_start(head: u32, query: u32) -> u32 {
    #if IS_GIVEN
    return p.${NAME}_offset + head / p.heads * p.${NAME}_batch_stride
        + head % p.heads * p.${NAME}_head_stride + query * p.${NAME}_row_stride;
    #else
    return 0u;
    #end
}

#if IS_GIVEN
fn ${NAME}_at(start: u32, key: u32) -> ${"bool" if NAME == "mask" else "f32"} {
    return load_${NAME}(start + min(key, p.keys - 1u) * p.${NAME}_item_stride);
}

#end
#end
fn is_allowed(mask: u32, bias: u32, key: u32) -> bool {
    var allowed = ${"mask_at(mask, key)" if MASKED else "true"};
    #if BIASED
    allowed &= bitcast<u32>(bias_at(bias, key)) != 0xff800000u; // Minus infinity hides a key.
    #end
    return allowed;
}

// The score of a product that has been multiplied by `p.scale`: soft-capped, and then biased.
fn adjusted(product: f32, bias: u32, key: u32) -> f32 {
    let score = ${"p.cap * capped(product)" if CAPPED else "product"};
    #if BIASED
    // The lowest float is a common bias. Raised to -2**127, it stays above HIDDEN in base 2.
    let added = bias_at(bias, key);
    let is_lowest = bitcast<u32>(added) - 0xff000000u <= 0x800000u;
    return fma(select(added, -0x1p127, is_lowest), 1.44269504089, score);
    #else
    return score;
    #end
}

// A weight of zero would not hide a value that is NaN or infinite.
fn add_if_seen(is_seen: bool, weight: f32, value: vec4f, sum: vec4f) -> vec4f {
    return select(sum, fma(vec4f(weight), value, sum), is_seen);
}

fn add_products(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
