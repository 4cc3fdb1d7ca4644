#include "tensor/dispatch.hpp"

#include "base/check.hpp"
#include "base/shape.hpp"
#include "graph/trace.hpp"
#include "runtime/execute.hpp"
#include "runtime/overlap.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using runtime::Overlap;
using runtime::View;

Overlap overlap(std::string_view operation, const View& a, const View& b) {
  if (graph::Trace* trace = graph::Trace::current()) return trace->overlap(operation, a, b);
  if (a.storage->region() != b.storage->region()) return Overlap::none;
  return runtime::overlap(a.layout, b.layout, b.position() - a.position());
}

void check_outputs(std::string_view operation, std::span<const View* const> outputs) {
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    const ir::Operand& layout = outputs[at]->layout;
    require(!runtime::overlaps_itself(layout),
            "{}: cannot write to shape {} with strides {}, whose elements share addresses",
            operation, layout.shape, layout.strides);
    for (const View* earlier : outputs.first(at)) {
      require(overlap(operation, *earlier, *outputs[at]) == Overlap::none,
              "{}: two outputs overlap", operation);
    }
  }
}

}  // namespace

void dispatch(std::string_view operation, const ir::Primitive& primitive,
              std::span<const Tensor> inputs, std::span<const Tensor> outputs,
              std::span<const ir::Word> scalars) {
  std::vector<const View*> operands;
  operands.reserve(inputs.size() + outputs.size());
  for (const Tensor& input : inputs) operands.push_back(&view_of(input));
  for (const Tensor& output : outputs) operands.push_back(&view_of(output));

  graph::Trace* trace = graph::Trace::current();
  const runtime::Context& context = operands.front()->storage->context();
  for (const View* operand : operands) {
    if (trace == nullptr) graph::require_real(operation, *operand);
    const runtime::Context& other = operand->storage->context();
    require(&other == &context, "{}: expected tensors on one device, but got {} and {}", operation,
            context.device(), other.device());
  }
  const std::span written = std::span(operands).subspan(inputs.size());
  if (element_count(written.front()->layout.shape) == 0) return;
  check_outputs(operation, written);

  std::vector<Tensor> copies;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    for (const View* output : written) {
      const Overlap kind = overlap(operation, *operands[at], *output);
      if (kind == Overlap::none) continue;
      if (kind == Overlap::same && ir::may_overwrite(primitive, at)) continue;
      copies.push_back(without_repeats(inputs[at]).clone().expand(inputs[at].shape()));
      operands[at] = &view_of(copies.back());
    }
  }
  if (trace != nullptr) {
    trace->record(operation, primitive, operands, inputs.size(), scalars);
  } else {
    runtime::execute(primitive, operands, inputs.size(), scalars);
  }
}

void mark_shared_state(const Tensor& tensor) { view_of(tensor).storage->mark_shared_state(); }

EagerScope::EagerScope() : suspended_(graph::Trace::exchange_current(nullptr)) {}

EagerScope::~EagerScope() {
  graph::Trace::exchange_current(static_cast<graph::Trace*>(suspended_));
}

}  // namespace tenslet
