#include "backends/cuda/plan/space.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

constexpr std::int64_t max_int32 = std::numeric_limits<std::int32_t>::max();

std::int64_t bytes_of(const ir::Operand& operand) {
  return static_cast<std::int64_t>(size_of(operand.dtype));
}

/// The alignment that is left after any number of steps along an axis.
int alignment_along(const ir::Operand& operand, int axis, int alignment) {
  if (operand.shape[axis] == 1) return alignment;
  return static_cast<int>(std::gcd(alignment, operand.strides[axis] * bytes_of(operand)));
}

void keep_one_axis(std::span<ir::Operand> operands) {
  for (ir::Operand& operand : operands) {
    if (operand.rank() > 0) return;
    operand.shape = {1};
    operand.strides = {1};
  }
}

constexpr int mask_bits = 32;

bool has_bit(unsigned mask, int at) { return at < mask_bits && (mask >> at & 1) != 0; }

}  // namespace

Axes::Axes(std::span<const ir::Operand> operands, int first, int last, int leader) {
  std::vector<int> order(last - first);
  std::iota(order.begin(), order.end(), first);
  // An axis along which the leader is broadcast goes outermost.
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    const std::int64_t stride = operands[leader].strides[axis];
    return stride == 0 ? std::numeric_limits<std::int64_t>::max() : stride;
  });
  for (const ir::Operand& whole : operands) {
    ir::Operand part{.dtype = whole.dtype, .alignment = whole.alignment};
    for (int axis = 0; axis < whole.rank(); ++axis) {
      if (axis < first || axis >= last) {
        part.alignment = alignment_along(whole, axis, part.alignment);
      }
    }
    for (const int axis : order) {
      part.shape.push_back(whole.shape[axis]);
      part.strides.push_back(whole.strides[axis]);
    }
    operands_.push_back(part);
  }
  ir::merge_axes(operands_, 0, last - first);
  keep_one_axis(operands_);
}

std::int64_t Axes::packets(int width) const {
  return element_count(operands_.front().shape.slice(0, rank() - 1)) * ceil_div(size(-1), width);
}

int Axes::vector_width(int operand) const {
  const ir::Operand& view = operands_[operand];
  if (view.strides[-1] != 1) return 1;
  int alignment = view.alignment;
  for (int axis = 0; axis + 1 < rank(); ++axis) alignment = alignment_along(view, axis, alignment);
  return std::max(1, alignment / static_cast<int>(bytes_of(view)));
}

Axes Axes::take(int axis) {
  Axes taken(operands_, axis, axis + 1, 0);
  for (ir::Operand& operand : operands_) {
    operand.alignment = alignment_along(operand, axis, operand.alignment);
    operand.shape.erase(axis);
    operand.strides.erase(axis);
  }
  keep_one_axis(operands_);
  return taken;
}

Space::Space(std::span<const View> inputs, std::span<const View> outputs, const Options& options)
    : inputs_(static_cast<int>(inputs.size()) + (options.counter ? 1 : 0)) {
  const Shape& shape = (outputs.empty() ? inputs : outputs).front().shape;
  const auto add_views = [&](std::span<const View> views) {
    for (const View& view : views) {
      operands_.push_back(view);
      places_.emplace_back(view.place);
    }
  };
  add_views(inputs);
  if (options.counter) {
    operands_.push_back({.dtype = int32, .shape = shape, .strides = *options.counter});
    places_.emplace_back();
  }
  add_views(outputs);
  operands_.push_back({.shape = shape,
                       .strides = options.uses_position ? contiguous_strides(shape)
                                                        : Strides::filled(shape.size(), 0)});

  // Empty axes are left out, since a reduction over one still has outputs to count.
  std::int64_t elements = 1;
  for (const std::int64_t size : shape) elements *= std::max<std::int64_t>(size, 1);
  wide_ = elements > max_int32 || std::ranges::any_of(operands_, [&](ir::Operand operand) {
            std::ranges::replace(operand.shape, 0, 1);
            return operand.extent_bytes() / bytes_of(operand) + options.reach > max_int32;
          });
}

int Space::element_bytes() const {
  std::int64_t bytes = 1;
  for (std::size_t at = 0; at < places_.size(); ++at) {
    if (places_[at]) bytes = std::max(bytes, bytes_of(operands_[at]));
  }
  return static_cast<int>(bytes);
}

int Space::streamed_bytes(const Axes& along, unsigned held) const {
  std::int64_t bytes = 1;
  for (int at = 0; std::cmp_less(at, places_.size()); ++at) {
    const bool is_broadcast = at < inputs_ && along.stride(at, -1) == 0;
    if (places_[at] && !is_broadcast && !has_bit(held, at))
      bytes = std::max(bytes, bytes_of(operands_[at]));
  }
  return static_cast<int>(bytes);
}

unsigned Space::constant_inputs(const Axes& axes, int count) const {
  unsigned bits = 0;
  for (int at = 0; at < std::min(inputs_, mask_bits); ++at) {
    bool is_constant = true;
    for (int axis = 0; axis < count; ++axis) is_constant &= axes.stride(at, axis) == 0;
    if (is_constant) bits |= 1U << at;
  }
  return bits;
}

int Space::packet_width(const Axes& along, int leader) const {
  return std::min(
      {max_packet_width, ir::max_alignment / element_bytes(), along.vector_width(leader)});
}

int Space::limit_unroll(int unroll, const Axes& along, const ir::Expr& expr, unsigned held) const {
  constexpr int max_packets = 8;
  constexpr int max_instructions = 64;
  const auto instructions = static_cast<int>(expr.code.size());
  int packets = 0;
  for (int at = 0; at < inputs_; ++at) {
    if (places_[at] && along.stride(at, -1) != 0 && !has_bit(held, at)) ++packets;
  }
  while (unroll > 1 &&
         (unroll * packets > max_packets || unroll * instructions > max_instructions)) {
    unroll /= 2;
  }
  return unroll;
}

std::string Space::accessor(int operand, const Axes& along, int width) const {
  std::string_view access = "strided";
  if (!places_[operand]) {
    access = "counting";
  } else if (width > 1 && along.vector_width(operand) >= width) {
    access = "vector";
  } else if (width > 1 && operand < inputs_ && along.stride(operand, -1) == 0) {
    access = "broadcast";
  }
  return fmt::format("Accessor<{}, Access::{}, {}>", type_name(operands_[operand].dtype), access,
                     width);
}

Step Space::begin_step(std::string name, std::string header, const Axes& along, int width,
                       bool narrow_outputs) const {
  Step step{.name = std::move(name), .header = std::move(header)};
  std::string inputs;
  std::string outputs;
  for (int at = 0; std::cmp_less(at, places_.size()); ++at) {
    std::string& list = at < inputs_ ? inputs : outputs;
    if (!list.empty()) list += ", ";
    list += accessor(at, along, at >= inputs_ && narrow_outputs ? 1 : width);
    if (const std::optional<Place>& place = places_[at]) {
      step.parameters.add_address(*place);
    } else {
      step.parameters.add(std::uint64_t{0});
    }
  }
  step.definitions = fmt::format("using Io = Operands<{}, {}, TypeList<{}>, TypeList<{}>>;\n",
                                 wide_ ? "u64" : "u32", width, inputs, outputs);
  return step;
}

void Space::add_index(Step& step, std::int64_t value) const {
  if (wide_) {
    step.parameters.add(value);
  } else {
    step.parameters.add(static_cast<std::uint32_t>(value));
  }
}

void Space::add_divisor(Step& step, std::int64_t value) const {
  cuda::add_divisor(step.parameters, value, wide_);
}

void Space::add_layout(Step& step, const Axes& axes, int width) const {
  add_index(step, axes.packets(width));
  add_index(step, axes.size(-1));
  add_divisor(step, ceil_div(axes.size(-1), width));
  for (int axis = axes.rank() - 2; axis >= 0; --axis) add_divisor(step, axes.size(axis));
  for (int axis = axes.rank() - 1; axis >= 0; --axis) {
    for (int at = 0; std::cmp_less(at, operands_.size()); ++at) {
      add_index(step, axes.stride(at, axis));
    }
  }
}

std::array<std::int64_t, 3> grid_of(std::int64_t blocks) {
  const std::int64_t layers = ceil_div(blocks, max_int32);
  return {ceil_div(blocks, layers), 1, layers};
}

}  // namespace tenslet::cuda
