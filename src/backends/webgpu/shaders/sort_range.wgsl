// The entries of one workgroup of a radix sort. Each row of `length` has `blocks` workgroups.

struct Range {
  row: u32,
  begin: u32,
  end: u32,
}

fn range_of(group: u32) -> Range {
  let row = group / p.blocks;
  let first = group % p.blocks * p.share;
  return Range(row, row * p.length + first, row * p.length + min(first + p.share, p.length));
}
