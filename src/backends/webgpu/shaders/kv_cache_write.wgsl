// Writes new keys and values to the paged KV cache, a packet of each to a thread. The threads also
// check one entry of the page table each, so that the steps that attend need report nothing.
#include "kv_cache_check.wgsl"

fn write_packet(token: u32, head: u32, dim: u32) {
  let sequence = sequence_of(token);
  let position = position_of(sequence, token);
  let is_own = position - sequence.length < sequence.end - sequence.start;
  if (sequence.fits && is_own && page_at(sequence, position >> p.page_bits) < p.page_count) {
    let at = plus(plus(along_token(token), slot_of(sequence, position)),
                  plus(along_head(head), along_dim(dim)));
    store4_key_cache(at.key_cache, p.dim_count - dim, load4_k(at.k));
    store4_value_cache(at.value_cache, p.dim_count - dim, load4_v(at.v));
  }
}

fn run(group: u32, thread: u32) {
  let index = group * ${threads} + thread;
  let row = index / packets_in(p.dim_count);
  if (row / p.head_count < p.token_count) {
    write_packet(row / p.head_count, row % p.head_count, 4 * (index % packets_in(p.dim_count)));
  }
  if (index / p.entry_count < p.sequence_count) {
    check(sequence_at(index / p.entry_count), index % p.entry_count);
  }
}
