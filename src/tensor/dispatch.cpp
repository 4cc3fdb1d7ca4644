#include "tensor/dispatch.hpp"

#include <algorithm>
#include <utility>

#include "base/check.hpp"
#include "base/shape.hpp"
#include "graph/trace.hpp"
#include "runtime/execute.hpp"
#include "runtime/overlap.hpp"
#include "tensor/checkpoint.hpp"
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

/// The inputs that an output overlaps in a way that the primitive forbids.
std::vector<std::size_t> endangered_inputs(std::string_view operation,
                                           const ir::Primitive& primitive,
                                           std::span<const View* const> inputs,
                                           std::span<const View* const> outputs) {
  check_outputs(operation, outputs);
  std::vector<std::size_t> endangered;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const auto is_danger = [&](const View* output) {
      const Overlap kind = overlap(operation, *inputs[at], *output);
      return kind == Overlap::same ? !ir::may_overwrite(primitive, at) : kind != Overlap::none;
    };
    if (std::ranges::any_of(outputs, is_danger)) endangered.push_back(at);
  }
  return endangered;
}

/// The bytes that an operand spans. Positions are ordered by their memory, then by their offset.
struct Extent {
  Position begin;
  Position end;
  std::size_t number;
};

Extent extent_of(std::string_view operation, std::span<const View* const> views,
                 std::size_t number) {
  const View& view = *views[number];
  const Position begin = position_of(operation, view);
  return {begin, {begin.first, begin.second + view.layout.extent_bytes()}, number};
}

/// The same for thousands of operands. Outputs have no gaps, so sorting them finds what they meet.
std::vector<std::size_t> endangered_items(std::string_view operation, const ir::ForEach& each,
                                          std::span<const View* const> inputs,
                                          std::span<const View* const> outputs) {
  std::vector<Extent> written;
  written.reserve(outputs.size());
  for (std::size_t at = 0; at < outputs.size(); ++at) {
    written.push_back(extent_of(operation, outputs, at));
  }
  std::ranges::sort(written, {}, &Extent::begin);
  const auto meet = [](const Extent& a, const Extent& b) { return b.begin < a.end; };
  require(std::ranges::adjacent_find(written, meet) == written.end(), "{}: two outputs overlap",
          operation);

  const auto tables = static_cast<std::size_t>(each.tables);
  std::vector<std::size_t> endangered;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const Extent read = extent_of(operation, inputs, at);
    const auto next = std::ranges::upper_bound(written, read.begin, {}, &Extent::end);
    if (next == written.end() || !meet(read, *next)) continue;
    const bool is_in_place = !each.sums && at >= tables &&
                             (at - tables) % each.items == next->number % each.items &&
                             read.begin == next->begin && read.end == next->end;
    if (!is_in_place) endangered.push_back(at);
  }
  return endangered;
}

}  // namespace

void dispatch(std::string_view operation, const ir::Primitive& primitive,
              std::span<const Tensor> inputs, std::span<const Tensor> outputs,
              std::span<const ir::Word> scalars) {
  if (autograd::Checkpoint::is_running()) {
    return autograd::Checkpoint::dispatch(operation, primitive, inputs, outputs, scalars);
  }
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

  const std::span read = std::span(operands).first(inputs.size());
  const auto* each = std::get_if<ir::ForEach>(&primitive);
  std::vector<Tensor> copies;
  for (const std::size_t at : each != nullptr
                                  ? endangered_items(operation, *each, read, written)
                                  : endangered_inputs(operation, primitive, read, written)) {
    copies.push_back(without_repeats(inputs[at]).clone().expand(inputs[at].shape()));
    operands[at] = &view_of(copies.back());
  }
  if (trace != nullptr) {
    trace->record(operation, primitive, operands, inputs.size(), scalars);
  } else {
    runtime::execute(primitive, operands, inputs.size(), scalars);
  }
}

bool try_dispatch(std::string_view operation, const ir::Primitive& primitive,
                  std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                  std::span<const ir::Word> scalars) {
  ir::Problem problem{.primitive = primitive};
  for (const Tensor& input : inputs) problem.inputs.push_back(view_of(input).layout);
  for (const Tensor& output : outputs) problem.outputs.push_back(view_of(output).layout);
  if (!view_of(outputs.front()).storage->context().backend().supports(problem)) return false;
  dispatch(operation, primitive, inputs, outputs, scalars);
  return true;
}

void require_writable(std::string_view operation, std::span<const Tensor> outputs) {
  std::vector<const View*> views;
  for (const Tensor& output : outputs) views.push_back(&view_of(output));
  check_outputs(operation, views);
}

Position position_of(std::string_view operation, const View& view) {
  if (graph::Trace* trace = graph::Trace::current()) return trace->locate(operation, view);
  return {reinterpret_cast<std::uintptr_t>(view.storage.get()), view.offset};
}

void mark_shared_state(const Tensor& tensor) { view_of(tensor).storage->mark_shared_state(); }

EagerScope::EagerScope() : suspended_(graph::Trace::exchange_current(nullptr)) {}

EagerScope::~EagerScope() {
  graph::Trace::exchange_current(static_cast<graph::Trace*>(suspended_));
}

}  // namespace tenslet
