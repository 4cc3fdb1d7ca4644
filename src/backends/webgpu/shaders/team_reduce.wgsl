// Defines `name(thread, value)`, which gives every member of a team the `formula` in `a` and `b` of
// all their values. The whole workgroup must call it. The order is fixed, so the bits are too.
#include "team.wgsl"

var<workgroup> ${name}_exchange: array<${type}, ${threads}>;

fn ${name}(thread: u32, value: ${type}) -> ${type} {
  var a = value;
  var distance = 1u << p.team_shift;
  let end = distance << p.team_bits;
#if uses_subgroups
  for (; distance < min(end, subgroup_width); distance *= 2) {
    let b = subgroupShuffleXor(a, distance);
    a = ${formula};
  }
#end
  for (; distance < end; distance *= 2) {
    ${name}_exchange[thread] = a;
    workgroupBarrier();
    let b = ${name}_exchange[thread ^ distance];
    workgroupBarrier();
    a = ${formula};
  }
  return a;
}
