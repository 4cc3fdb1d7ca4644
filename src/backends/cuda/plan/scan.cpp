// Scan, as backends/common/scan.hpp describes it.
#include "backends/common/scan.hpp"

#include <utility>

#include "backends/cuda/plan/along_axis.hpp"
#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/scan.hpp"

namespace tenslet::cuda {
namespace {

using common::ScanGeometry;

/// On a multiprocessor. Each has eight loads in flight.
constexpr std::int64_t saturating_threads = 512;

}  // namespace

void add_steps(const ir::Scan& scan, const Planning& planning) {
  const AlongAxis along(planning);
  const View& output = planning.outputs[0];
  const ScanGeometry geometry(along.rows(), along.length(),
                              common::has_adjacent_rows(planning.inputs[0]),
                              saturating_threads * planning.target.multiprocessors);
  const auto add = [&](bool reduces, const Place& totals) {
    Step step = along.begin_step(reduces ? "scan_totals" : "scan", "scan.cuh");
    step.definitions +=
        fmt::format("using Kernel = ScanSegments<Rows, {}, ScanKind::{}, {}, {}, {}, {}>;",
                    type_name(ir::dtype_of(ir::type_of(output.dtype))), ir::name_of(scan.kind),
                    reduces, ScanGeometry::threads, geometry.members, ScanGeometry::items);
    step.parameters.add_address(totals);
    step.parameters.add(static_cast<std::uint32_t>(geometry.segments));
    step.parameters.add(static_cast<std::uint32_t>(geometry.share));
    step.parameters.add(static_cast<std::uint32_t>(scan.reverse));
    step.threads = ScanGeometry::threads;
    step.grid =
        grid_of(ceil_div(along.rows() * geometry.segments, step.threads / geometry.members));
    planning.plan.steps.push_back(std::move(step));
  };

  // A row's first segment reads no total, so any address serves.
  if (geometry.segments == 1) return add(false, output.place);
  const common::SegmentTotals totals(planning.plan, output.dtype, along.rows(), geometry.segments);
  add(true, totals.own.place);
  add_steps(ir::Scan{scan.kind}, planning.with({&totals.own, 1}, {&totals.scanned, 1}));
  add(false, totals.scanned.place);
}

}  // namespace tenslet::cuda
