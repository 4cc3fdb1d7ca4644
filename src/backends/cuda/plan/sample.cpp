// Sample: one kernel summarizes every segment of the logits, and a second draws.
#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/sampling.hpp"

namespace tenslet::cuda {
namespace {

namespace sampling = ir::sampling;

constexpr int warp_size = 32;
constexpr int summary_threads = 256;
constexpr int draw_threads = sampling::max_segments;

/// Adds a `Strided` of kernels/sample_segments.cuh, for one column of a view.
void add_strided(Parameters& parameters, View view, std::int64_t column = 0) {
  if (view.rank() > 1) narrow(view, 1, column, column + 1);
  parameters.add_address(view.place);
  parameters.add(view.strides[0]);
}

std::string segment_type(const View& logits) {
  const ir::Operand& layout = logits;
  const std::int64_t vector_bytes = Axes({&layout, 1}, 1, 2, 0).vector_width(0) *
                                    static_cast<std::int64_t>(size_of(logits.dtype));
  return fmt::format("Segment<{}, Access::{}, {}>", type_name(logits.dtype),
                     vector_bytes == ir::max_alignment ? "vector" : "strided",
                     sampling::segment_length(logits.shape[1]));
}

}  // namespace

void add_steps(const ir::Sample& /*sample*/, const Planning& planning) {
  const View& logits = planning.inputs[sampling::logits];
  const std::int64_t rows = logits.shape[0];
  const std::int64_t segments = sampling::segment_count(logits.shape[1]);
  require<UnsupportedError>(rows <= std::numeric_limits<std::int32_t>::max(),
                            "sample: {} rows are more than a CUDA grid has", rows);
  Plan& plan = planning.plan;

  Parameters common;
  common.add_address(logits.place);
  common.add(logits.strides[0]);
  common.add(logits.strides[1]);
  add_strided(common, planning.inputs[sampling::temperature]);
  common.add_address(plan.scratch(float32, {rows, segments, 2}).place);
  common.add_address(plan.scratch(uint32, {rows}).place);
  common.add(static_cast<std::int32_t>(logits.shape[1]));
  common.add(static_cast<std::int32_t>(segments));
  const std::string segment = segment_type(logits);
  plan.steps.push_back({.name = "sample_segments",
                        .header = "sample_segments.cuh",
                        .definitions = fmt::format("using Kernel = SummarizeSegments<{}, {}>;",
                                                   segment, summary_threads),
                        .grid = {rows, ceil_div(segments, summary_threads / warp_size), 1},
                        .threads = summary_threads,
                        .parameters = common});

  const std::int64_t blocks_per_row = std::clamp<std::int64_t>(
      planning.target.multiprocessors / rows, 1, ceil_div(segments, draw_threads / warp_size));
  Step draw{.name = "sample",
            .header = "sample.cuh",
            .definitions = fmt::format("using Kernel = Sample<{}>;", segment),
            .grid = {rows, blocks_per_row, 1},
            .threads = draw_threads,
            .parameters = std::move(common)};
  for (const auto setting : {sampling::top_k, sampling::top_p, sampling::min_p, sampling::seed}) {
    add_strided(draw.parameters, planning.inputs[setting]);
  }
  add_strided(draw.parameters, planning.inputs[sampling::seed], 1);
  add_strided(draw.parameters, planning.inputs[sampling::counter]);
  add_strided(draw.parameters, planning.outputs.front());
  draw.parameters.add_address(plan.scratch(float32, {rows, segments}).place);
  plan.steps.push_back(std::move(draw));
}

}  // namespace tenslet::cuda
