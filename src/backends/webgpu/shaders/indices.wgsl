// Indices of either width, and the report of one that is out of range.

/// As 64 bits, low word first.
fn load_index(at: Offsets) -> vec2u {
  let low = load4_index0(at.index0).x;
#if index_words == 2
  return vec2u(low, load4_index1(at.index1).x);
#else
  return vec2u(low, bitcast<u32>(bitcast<i32>(low) >> 31));
#end
}

/// Fills in the stream's `IndexFault`, unless another thread has. `indexer` is an `ir::Indexer`.
fn report_fault(indexer: u32, index: vec2u, size: u32) {
  #let fault = "buffer${fault.binding}"
  if (atomicOr(&${fault}[0], 1u) == 0) {
    atomicOr(&${fault}[0], indexer << 16);
    atomicStore(&${fault}[1], size);
    atomicStore(&${fault}[2], index.x);
    atomicStore(&${fault}[3], index.y);
  }
}
