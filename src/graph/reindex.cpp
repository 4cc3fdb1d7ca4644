// Sorted by stride, two views of the same elements visit them in the same order, and so differ only
// by a reshape. Any operand is carried across by the same steps: sort, reshape, unsort.
#include "graph/reindex.hpp"

#include <algorithm>
#include <optional>

#include "base/shape.hpp"

namespace tenslet::graph {
namespace {

/// The axes longer than one, outermost in memory first.
Dims memory_order(const ir::Operand& layout) {
  Dims order;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    const auto is_outside = [&](std::int64_t other) {
      return layout.strides[static_cast<int>(other)] >= layout.strides[axis];
    };
    order.insert(static_cast<int>(std::ranges::count_if(order, is_outside)), axis);
  }
  return order;
}

Dims pick(const Dims& values, const Dims& order) {
  Dims picked;
  for (const std::int64_t axis : order) picked.push_back(values[static_cast<int>(axis)]);
  return picked;
}

class Route {
 public:
  Route(const ir::Operand& from, const ir::Operand& to)
      : from_order_(memory_order(from)), to_order_(memory_order(to)), to_(to) {}

  bool carry(ir::Operand& layout) const {
    const std::optional<Strides> strides =
        reshaped_strides(pick(layout.shape, from_order_), pick(layout.strides, from_order_),
                         pick(to_.shape, to_order_));
    if (!strides) return false;
    layout.shape = to_.shape;
    layout.strides = to_.strides;
    for (int at = 0; at < to_order_.size(); ++at) {
      layout.strides[static_cast<int>(to_order_[at])] = (*strides)[at];
    }
    return true;
  }

  /// Whether `from` is a plain reshape away from `to`.
  bool keeps_positions(const ir::Operand& from) const {
    const std::optional<Strides> strides = reshaped_strides(from.shape, from.strides, to_.shape);
    return strides && pick(*strides, to_order_) == pick(to_.strides, to_order_);
  }

 private:
  Dims from_order_;
  Dims to_order_;
  ir::Operand to_;
};

}  // namespace

bool reindex(Node& map, ir::Operand from, const ir::Operand& to) {
  if (from.dtype != to.dtype || element_count(from.shape) != element_count(to.shape)) return false;
  if (from.shape == to.shape && from.strides == to.strides) return true;

  const Route route(from, to);
  if (map.expression()->uses_position() && !route.keeps_positions(from)) return false;
  if (!route.carry(from) || from.strides != to.strides) return false;

  std::vector<Ref> inputs = map.inputs;
  std::vector<Ref> outputs = map.outputs;
  const auto carry = [&](Ref& operand) { return route.carry(operand.layout); };
  if (!std::ranges::all_of(inputs, carry) || !std::ranges::all_of(outputs, carry)) return false;
  map.inputs = std::move(inputs);
  map.outputs = std::move(outputs);
  return true;
}

}  // namespace tenslet::graph
