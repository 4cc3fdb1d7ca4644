// A tile of one operand in workgroup memory: `depth` lines of `outer` elements, in slabs of four
// lines. Along a line, packets are dealt out to `lanes` threads in turn.
//
// wgpu clamps every index that is not a constant. The arrays are nested so that in an unrolled
// multiply only the stage and the lane vary: they are clamped once, and each load is one
// instruction with a fixed offset.

struct Slab_${name} {
  lines: array<array<array<vec4f, ${lanes}>, ${outer / 4 / lanes}>, 4>,
  /// Neighbouring threads write to different slabs, which this moves to different banks.
  padding: array<vec4f, ${slab_padding}>,
}

var<workgroup> ${name}: array<array<Slab_${name}, ${depth / 4}>, ${stages}>;

/// Stores four lines of one packet each.
fn put_${name}(stage: u32, slab: u32, packet: u32, block: mat4x4f) {
#for line in 4
  ${name}[stage][slab].lines[${line}][packet / ${lanes}][packet % ${lanes}] = block[${line}];
#end
}
