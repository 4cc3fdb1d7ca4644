// Cross-entropy, with a team for each row of logits.
#include "functions.wgsl"
#include "indices.wgsl"
#include "softmax_statistics.wgsl"

fn run(group: u32, thread: u32) {
  let row = begin_row(group, thread);
  let terms = normalizer_of(thread, row);
  if (!row.is_real || row.first != 0) {
    return;
  }
  let log_total = logarithm(terms.total);
  let index = load_index(row.origin);
  var loss = 0.0;
  if (any(index != vec2u(p.ignored_low, p.ignored_high))) {
    if (index.y == 0 && index.x < p.column_count) {
      let logit = fetch(at_column(row, index.x & ~3u))[index.x & 3];
      loss = opaque(terms.row_max - logit) + log_total;
    } else {
      report_fault(${indexer}u, index, p.column_count);
    }
  }
  store_loss(row.origin.loss, loss);
  store_reference(row.origin.reference, terms.row_max);
  store_log_total(row.origin.log_total, log_total);
}
