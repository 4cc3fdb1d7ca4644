// Quantize, with or without its norm.
#include <array>
#include <utility>

#include "backends/cuda/plan/rows.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"
#include "ir/fp8.hpp"

namespace tenslet::cuda {
namespace {

using ir::Op;

/// For rows that do not fit in registers: a reduction, and a map for each output.
void add_multipass(const ir::Quantize& quantize, const Planning& planning) {
  View x = planning.inputs.front();
  if (quantize.norm) {
    x = planning.outputs.size() > 2 ? planning.outputs[2] : planning.plan.scratch(float32, x.shape);
    add_steps(*quantize.norm, planning.with(planning.inputs, {&x, 1}));
  }
  const View& data = planning.outputs[0];
  const View& scales = planning.outputs[1];

  ir::Expr magnitude = ir::Expr::identity(ir::Type::f32);
  magnitude.results = {magnitude.apply(Op::abs, magnitude.results.front())};
  add_steps(ir::Reduce{.kind = ir::Reduce::Kind::max, .axes = 1, .prologue = magnitude},
            planning.with({&x, 1}, {&scales, 1}));
  add_steps(ir::Map{ir::scale_from_peak(data.dtype)}, planning.with({&scales, 1}, {&scales, 1}));
  const std::array inputs{x, broadcast_along_last(scales, x.shape)};
  add_steps(ir::Map{ir::divide_by_scale()}, planning.with(inputs, {&data, 1}));
}

}  // namespace

void add_steps(const ir::Quantize& quantize, const Planning& planning) {
  const std::vector<View> inputs = broadcast_to_first(planning.inputs);
  std::vector<View> outputs(planning.outputs.begin(), planning.outputs.end());
  // The scales are left out of this choice: they are wide, but move one to a row.
  outputs[1] = outputs[0];
  const std::optional<RowPartition> partition = Rows(inputs, outputs).partition(true);
  if (!partition) return add_multipass(quantize, planning);

  outputs[1] = broadcast_along_last(planning.outputs[1], outputs[0].shape);
  const ir::Norm norm = quantize.norm.value_or(ir::Norm{});
  Step step = Rows(inputs, outputs).begin_register_step("quantize", *partition, min_row_threads);
  step.definitions +=
      fmt::format("using Kernel = Quantize<Partition, {}, {}, {}, {}>;", quantize.norm.has_value(),
                  norm.centred, norm.has_weight, norm.has_bias);
  step.parameters.add_traversal();
  step.parameters.add_scalars(quantize.norm ? 1 : 0);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
