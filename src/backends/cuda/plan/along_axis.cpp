#include "backends/cuda/plan/along_axis.hpp"

#include <span>
#include <utility>

#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

std::vector<View> in_one_shape(const Planning& planning) {
  std::vector<View> views{planning.inputs[0]};
  views.insert(views.end(), planning.outputs.begin(), planning.outputs.end());
  for (View& view : views) {
    if (view.shape[-1] == 1) view.strides[-1] = 0;
    view.shape = planning.inputs[0].shape;
  }
  return views;
}

}  // namespace

AlongAxis::AlongAxis(const Planning& planning)
    : views_(in_one_shape(planning)),
      space_(std::span(views_).first(1), std::span(views_).subspan(1), {}),
      rows_(space_.axes(0, space_.rank() - 1, 0)) {}

Step AlongAxis::begin_step(std::string name, std::string header) const {
  Step step = space_.begin_step(std::move(name), std::move(header), rows_, 1);
  step.definitions += fmt::format("using Rows = AlongAxis<Io, {}>;\n", rows_.rank());
  space_.add_layout(step, rows_);
  for (const View& view : views_) space_.add_index(step, view.strides[-1]);
  step.parameters.add(static_cast<std::uint32_t>(length()));
  step.parameters.align(alignof(std::uint64_t));
  return step;
}

}  // namespace tenslet::cuda
