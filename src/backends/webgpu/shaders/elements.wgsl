// Gives each thread one packet of a space of rows and columns, and calls `visit(at, count)` on it.
// Threads go across a strip of `strip_packets`, then down it. A strip is the whole row, unless some
// input runs down the columns: then a workgroup covers a square, which uses whole cache lines of
// both.

fn run(group: u32, thread: u32) {
  var packet = group * ${threads} + thread;
  var row = 0u;
  if (p.row_count > 1) {
    let line = packet / p.strip_packets;
    row = line % p.row_count;
    packet = line / p.row_count * p.strip_packets + packet % p.strip_packets;
  }
  if (packet < packets_in(p.column_count)) {
    visit(plus(along_row(row), along_column(4 * packet)), p.column_count - 4 * packet);
  }
}
