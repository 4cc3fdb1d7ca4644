// Reports what is wrong with a sequence, or with one entry of its page table.
#include "fault.wgsl"
#include "sequences.wgsl"

fn report(index: u32, size: u32) { report_fault(${indexer}, sign_extended(index), size); }

fn check(sequence: Sequence, entry: u32) {
#if has_starts
  let start = bitcast<u32>(load_starts(along_boundary(sequence.number).starts));
  let end = bitcast<u32>(load_starts(along_boundary(sequence.number + 1).starts));
  if (sequence.number == 0 && start != 0) {
    report(start, 1);
  } else if (end < start || end > p.tokens) {
    report(end, p.tokens + 1);
  }
#end
  if (sequence.start == sequence.end) {
    return;
  }
  if (!sequence.fits) {
    // The first position that the pages lack.
    report(max(sequence.length, p.capacity), p.capacity);
    return;
  }
  let last = sequence.length + sequence.end - sequence.start - 1;
  let is_live = (entry >= window_start(sequence.length) >> p.page_bits) & (entry <= last >> p.page_bits);
  if (is_live && page_at(sequence, entry) >= p.page_count) {
    report(page_at(sequence, entry), p.page_count);
  }
}
