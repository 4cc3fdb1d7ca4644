// Parts of larger primitives that both GPU back ends express with their own Map and Reduce.
#pragma once

#include <span>
#include <vector>

#include "backends/common/view.hpp"
#include "ir/convolution.hpp"

namespace tenslet::common {

template <class Planning>
void add_zero_fill(const View& output, const Planning& planning) {
  add_steps(ir::Map{ir::zero_body()}, planning.with({}, {&output, 1}));
}

/// Sums `terms` of the inputs, which have one shape, over all the axes but the last.
template <class Planning>
void add_column_sums(const ir::Expr& terms, std::vector<View> inputs, const View& output,
                     const Planning& planning) {
  for (View& view : inputs) view = last_axis_first(view);
  add_steps(ir::Reduce{ir::Reduce::Kind::sum, inputs.front().rank() - 1, terms},
            planning.with(inputs, {&output, 1}));
}

/// A convolution's epilogue inputs, then its outputs, grouped as ir/convolution.hpp describes.
template <class Planning>
std::vector<View> grouped_epilogue_operands(int groups, const Planning& planning) {
  std::vector<View> operands;
  for (const std::span<const View> views : {planning.inputs.subspan(2), planning.outputs}) {
    for (const View& view : views) operands.push_back(ir::grouped_image(view, groups));
  }
  return operands;
}

}  // namespace tenslet::common
