// Loads and masking for the attention kernels. `head` counts batches and query heads together,
// scores are base-2 logarithms, and a run is four consecutive elements of a query, key or value.

// The score of a key that the query may not see. It is finite, so that differences are too.
const HIDDEN = -3e38;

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

fn mask_start(head: u32, query: u32) -> u32 {
    #if MASKED
    return p.mask_offset + head / p.heads * p.mask_batch_stride
        + head % p.heads * p.mask_head_stride + query * p.mask_row_stride;
    #else
    return 0u;
    #end
}

fn is_allowed(start: u32, key: u32) -> bool {
    #if MASKED
    return load_mask(start + min(key, p.keys - 1u) * p.mask_item_stride);
    #else
    return true;
    #end
}

// A weight of zero would not hide a value that is NaN or infinite.
fn add_if_seen(is_seen: bool, weight: f32, value: vec4f, sum: vec4f) -> vec4f {
    return select(sum, fma(vec4f(weight), value, sum), is_seen);
}

fn add_products(a: vec4f, b: vec4f, sum: f32) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}
