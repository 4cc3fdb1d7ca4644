// Lets attention_decode.wgsl do the work of kv_cache_write.wgsl, where there is just one token. With
// `has_rotation`, its queries and keys are the results of an expression too: see plan/fusion.hpp.
#include "kv_cache_check.wgsl"

#if has_rotation
  #include "expression.wgsl"

/// The packet at `column` of a head. The keys' heads follow the queries'.
fn rotated(head: u32, column: u32) -> vec4f {
  let results = evaluate(plus(along_rotated(head), along_pair(column % ${dim / 2})), vec4f());
  return select(results.output${first_half}, results.output${1 - first_half}, column >= ${dim / 2});
}
#end

/// Only the workgroup whose keys end with the new one reads that, so it is the one to write it.
fn append_token(group: u32, thread: u32, head: u32, sequence: Sequence, keys: KeyRange) {
  for (var entry = group * ${threads} + thread; entry < p.entry_count; entry += p.groups * ${threads}) {
    check(sequence, entry);
  }
  if (keys.first >= keys.end || keys.end <= sequence.length) {
    return;
  }
  let column = 4 * thread;
  let at = plus(slot_of(sequence, sequence.length), plus(along_head(head), along_dim(column)));
#if has_rotation
  let key = rotated(p.head_count * ${heads} + head, column);
#else
  let key = load4_new_k(at.new_k);
#end
  let value = load4_new_v(at.new_v);
  if ((column < ${dim}) & (page_at(sequence, sequence.length >> p.page_bits) < p.page_count)) {
    store4_k(at.k, ${dim} - column, key);
    store4_v(at.v, ${dim} - column, value);
  }
  storageBarrier();
}
