// Scan, as backends/common/scan.hpp describes it. The rows are cut into pieces that fit a binding.
#include "backends/common/scan.hpp"

#include <string>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "ir/scan.hpp"

namespace tenslet::webgpu {
namespace {

using common::ScanGeometry;

void add_piece(const ir::Scan& scan, Space piece, const Planning& planning) {
  const View& input = planning.inputs[0];
  const DType dtype = planning.outputs[0].dtype;
  const std::int64_t rows = piece.count("row");
  const ScanGeometry geometry(rows, piece.count("column"), common::has_adjacent_rows(input),
                              planning.target.saturating_threads());
  const auto add = [&](const Space& space, bool reduces) {
    Step& step = add_step(reduces ? "scan_totals" : "scan", "scan.wgsl", space, planning);
    step.define("kind", std::string(ir::name_of(scan.kind)));
    step.define("dtype", std::string(to_string(ir::dtype_of(ir::type_of(dtype)))));
    step.define("input_words", input.dtype == int64 ? 2 : 1);
    step.define("items", ScanGeometry::items);
    step.define("reduces", reduces);
    step.define("has_segments", geometry.segments > 1);
    step.add_parameter("reverse", scan.reverse);
    step.add_parameter("members", geometry.members);
    step.add_parameter("share", geometry.share);
    step.add_parameter("segments", geometry.segments);
    step.set_packets_per_thread(geometry.share / geometry.members);
    step.set_grid(ceil_div(rows * geometry.segments, ScanGeometry::threads / geometry.members),
                  ScanGeometry::threads, std::int64_t{8} * ScanGeometry::threads);
  };

  piece.use_single_elements();
  if (geometry.segments > 1) {
    const common::SegmentTotals totals(planning.plan, dtype, rows, geometry.segments);
    Space first = piece.with_only({"input0", "input1"}, {});
    first.add_list("totals", totals.own).is_written = true;
    add(first, true);
    add_steps(ir::Scan{scan.kind}, planning.with({&totals.own, 1}, {&totals.scanned, 1}));
    piece.add_list("totals", totals.scanned);
  }
  add(piece, false);
}

}  // namespace

void add_steps(const ir::Scan& scan, const Planning& planning) {
  const Space::Run rows{"row", planning.inputs[0].rank() - 1};
  Space space;
  const auto add_operand = [&](const std::string& stem, const View& view) {
    if (view.dtype == int64) {
      add_words(space, stem, view, {rows, {"column"}});
    } else {
      space.read(stem + "0", view, {rows, {"column"}}).is_written = stem == "output";
    }
  };
  add_operand("input", planning.inputs[0]);
  add_operand("output", planning.outputs[0]);
  space.simplify("row", "input0");
  for_each_piece("scan", space, {"row"}, planning,
                 [&](const Space& piece) { add_piece(scan, piece, planning); });
}

}  // namespace tenslet::webgpu
