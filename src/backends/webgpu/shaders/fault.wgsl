// The report of an index that is out of range.

/// An int32 as 64 bits, low word first.
fn sign_extended(low: u32) -> vec2u { return vec2u(low, bitcast<u32>(bitcast<i32>(low) >> 31)); }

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
