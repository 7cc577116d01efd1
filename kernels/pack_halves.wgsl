// `pack2x16float`, which WGSL defines only for finite values. SwiftShader makes an infinity a NaN.
fn pack_halves(values: vec2f) -> u32 {
#if PACKS_NON_FINITE
    return pack2x16float(values); // The guard is not needed here, and slows a matmul by 2%.
#else
    let bits = bitcast<vec2u>(values);
    let size = bits & vec2(0x7fffffffu);
    let is_special = size >= vec2(0x7f800000u);
    let kind = select(vec2(0x7c00u), vec2(0x7e00u), size > vec2(0x7f800000u));
    let special = select(vec2u(), ((bits ^ size) >> vec2(16u)) | kind, is_special);
    return pack2x16float(select(values, vec2f(), is_special)) | special.x | (special.y << 16u);
#end
}
