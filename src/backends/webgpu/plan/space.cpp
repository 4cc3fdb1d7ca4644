#include "backends/webgpu/plan/space.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::webgpu {
namespace {

std::int64_t bytes_of(const Operand& operand) {
  return static_cast<std::int64_t>(size_of(operand.dtype));
}

}  // namespace

View positions_in(const Shape& shape) {
  return {{.dtype = uint8, .shape = shape, .strides = contiguous_strides(shape)},
          {.kind = Place::Kind::position}};
}

std::vector<View> words_of(const View& view) {
  View low = as_bits(view);
  if (low.dtype != uint64) return {low};
  low.dtype = uint32;
  for (std::int64_t& stride : low.strides) stride *= 2;
  low.alignment = 4;
  View high = low;
  high.place.offset += 4;
  return {low, high};
}

Operand& Space::read(std::string name, const View& view, Runs runs) {
  std::vector<std::int64_t> strides;
  int next = 0;
  for (const auto& [label, count] : runs) {
    if (axes_of({label}).empty()) {
      for (int at = 0; at < count; ++at) add_axis(label, view.shape[next + at]);
      if (count == 0) add_axis(label);
    }
    strides.resize(axes.size());
    const std::vector<std::size_t> numbers = axes_of({label});
    for (int at = 0; at < count; ++at, ++next) {
      strides[numbers[at]] = view.shape[next] == 1 ? 0 : view.strides[next];
    }
  }
  return operands.emplace_back(Operand{.name = std::move(name),
                                       .dtype = view.dtype,
                                       .place = view.place,
                                       .alignment = view.alignment,
                                       .strides = std::move(strides)});
}

Operand& Space::write(std::string name, const View& view, Runs runs) {
  Operand& added = read(std::move(name), view, runs);
  added.is_written = true;
  return added;
}

Operand& Space::add_list(Label name, const View& scratch) {
  if (axes_of({"single"}).empty()) add_axis("single");
  const View words{{.dtype = uint32, .shape = {scratch.extent_bytes() / 4}, .strides = {1}},
                   scratch.place};
  remove_axes(name);
  Operand& list = read(std::string(name), words, {{name}});
  list.along = "single";
  return list;
}

void Space::add_axis(Label label, std::int64_t size) {
  axes.push_back({.label = label, .size = size});
  for (Operand& each : operands) each.strides.push_back(0);
}

const Operand& Space::operand(std::string_view name) const {
  const auto found = std::ranges::find(operands, name, &Operand::name);
  require<DeviceError>(found != operands.end(), "webgpu: a plan has no operand {}", name);
  return *found;
}

Operand& Space::operand(std::string_view name) {
  return const_cast<Operand&>(std::as_const(*this).operand(name));
}

std::vector<std::size_t> Space::axes_of(Labels labels) const {
  std::vector<std::size_t> numbers;
  for (const Label label : labels) {
    for (std::size_t at = 0; at < axes.size(); ++at) {
      if (axes[at].label == label) numbers.push_back(at);
    }
  }
  return numbers;
}

std::int64_t Space::count(Label label) const {
  std::int64_t product = 1;
  for (const Axis& each : axes) product *= each.label == label ? each.size : 1;
  return product;
}

std::int64_t Space::span(const Operand& of, const std::vector<std::size_t>& along) const {
  std::int64_t last = 0;
  for (const std::size_t at : along) last += (axes[at].size - 1) * of.strides[at];
  return (last + 1) * bytes_of(of);
}

std::int64_t Space::span(const Operand& of) const {
  std::vector<std::size_t> all(axes.size());
  std::iota(all.begin(), all.end(), 0);
  return span(of, all);
}

std::int64_t Space::start_bytes(const Operand& of) const {
  std::int64_t start = 0;
  for (std::size_t at = 0; at < axes.size(); ++at) start += axes[at].first * of.strides[at];
  return start * bytes_of(of);
}

void Space::simplify(Label label, std::string_view leader) {
  // The leader stands still along a broadcast axis, which is best outermost.
  const auto outwardness = [&](std::size_t at) {
    const std::int64_t step = operand(leader).strides[at];
    return step == 0 ? std::numeric_limits<std::int64_t>::max() : step;
  };
  const std::size_t rank = axes_of({label}).size();
  for (std::size_t left = rank; left > 0; --left) {
    std::vector<std::size_t> unsorted = axes_of({label});
    unsorted.resize(left);
    move_to_end(std::ranges::max(unsorted, {}, outwardness));
  }

  const std::size_t first = axes.size() - rank;
  for (std::size_t at = axes.size(); at-- > first;) {
    const bool joins_next =
        at + 1 < axes.size() && std::ranges::all_of(operands, [&](const Operand& each) {
          return each.strides[at] == each.strides[at + 1] * axes[at + 1].size;
        });
    if (joins_next) axes[at + 1].size *= axes[at].size;
    if (joins_next || axes[at].size == 1) erase_axis(at);
  }
  if (axes.size() == first) add_axis(label);
}

void Space::separate(Label label, Label own) {
  axis(label).label = own;
  if (axes_of({label}).empty()) add_axis(label);
}

void Space::relabel(Labels labels, Label to) {
  for (const std::size_t at : axes_of(labels)) axes[at].label = to;
}

void Space::move_to_end(std::size_t number) {
  const auto rotate = [&](auto& values) {
    const auto moved = values.begin() + static_cast<std::ptrdiff_t>(number);
    std::rotate(moved, moved + 1, values.end());
  };
  rotate(axes);
  for (Operand& each : operands) rotate(each.strides);
}

void Space::remove_axes(Label label) {
  while (!axes_of({label}).empty()) erase_axis(last_of(label));
}

void Space::remove_operand(std::string_view name) {
  std::erase_if(operands, [&](const Operand& each) { return each.name == name; });
}

Space Space::with_only(Labels read, Labels written) const {
  Space own{.axes = axes};
  for (Operand each : operands) {
    each.is_written = std::ranges::count(written, each.name) > 0;
    if (each.is_written || std::ranges::count(read, each.name) > 0) {
      own.operands.push_back(std::move(each));
    }
  }
  return own;
}

void Space::use_single_elements() {
  if (axes_of({"single"}).empty()) add_axis("single");
  for (Operand& each : operands) each.along = "single";
}

std::size_t Space::last_of(Label label) const {
  const std::vector<std::size_t> numbers = axes_of({label});
  require<DeviceError>(!numbers.empty(), "webgpu: a plan has no axis {}", label);
  return numbers.back();
}

void Space::erase_axis(std::size_t number) {
  move_to_end(number);
  axes.pop_back();
  for (Operand& each : operands) each.strides.pop_back();
}

}  // namespace tenslet::webgpu
