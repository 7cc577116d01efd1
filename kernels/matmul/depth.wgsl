// Bounds on the depth, for an operand's loads.

fn has_depth(k: u32) -> bool {
    return ${"true" if IS_LAYER else "k < p.depth"};
}

fn nearest_depth(k: u32) -> u32 {
    return ${"k" if IS_LAYER else "min(k, p.depth - 1u)"};
}
