// Padding copies x into the middle of the result. Unless it is constant, each border is then copied
// from a strip of the result, one axis after another, so that corners need no care. The gradient
// adds the borders back to their strips, in the opposite order.
#include <algorithm>
#include <vector>

#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/filling.hpp"
#include "ops/gather_scatter.hpp"
#include "ops/layout.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

/// An amount for each end of each axis. None is negative.
struct Margins {
  explicit Margins(int rank) : before(Dims::filled(rank, 0)), after(before) {}

  bool has(int axis) const { return before[axis] > 0 || after[axis] > 0; }

  /// x without the margins of the axes from `first` on.
  Tensor inside(Tensor x, int first = 0) const {
    for (int axis = first; axis < x.rank(); ++axis) {
      if (has(axis)) x = x.slice(axis, before[axis], x.size(axis) - after[axis]);
    }
    return x;
  }

  Dims before;
  Dims after;
};

/// Two views of a padded tensor: a border, and the strip that it is a copy of.
struct Border {
  int axis;
  Tensor border;
  Tensor strip;
};

std::vector<Border> borders_of(const Tensor& padded, const Margins& margins, PadMode mode) {
  std::vector<Border> borders;
  for (int axis = 0; axis < padded.rank(); ++axis) {
    const Tensor region = margins.inside(padded, axis + 1);
    const std::int64_t begin = margins.before[axis];
    const std::int64_t end = padded.size(axis) - margins.after[axis];
    for (const bool is_before : {true, false}) {
      const std::int64_t amount = is_before ? begin : margins.after[axis];
      if (amount == 0) continue;
      const std::int64_t length = mode == PadMode::replicate ? 1 : amount;
      const std::int64_t gap = mode == PadMode::reflect ? 1 : 0;
      const bool is_at_start = is_before != (mode == PadMode::circular);
      borders.push_back(
          {axis, narrow(region, axis, is_before ? 0 : end, amount),
           narrow(region, axis, is_at_start ? begin + gap : end - gap - length, length)});
    }
  }
  return borders;
}

Tensor fold_borders(const Tensor& gradient, const Margins& margins, PadMode mode) {
  if (mode == PadMode::constant) return margins.inside(gradient);
  const Tensor sums = gradient.dtype() == float32 ? gradient.clone() : gradient.to(float32);
  std::vector<Border> borders = borders_of(sums, margins, mode);
  std::ranges::reverse(borders);
  for (const auto& [axis, border, strip] : borders) {
    if (mode == PadMode::reflect && border.size(axis) > 1) {
      strip += flip(border, {axis});
    } else {
      strip += strip.shape() == border.shape() ? border : sum(border, axis, true);
    }
  }
  return margins.inside(sums);
}

Tensor grow(const Tensor& x, const Margins& margins, const PadOptions& options) {
  const PadMode mode = options.mode;
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t amount = std::max(margins.before[axis], margins.after[axis]);
    const bool fits = mode == PadMode::constant ||
                      (mode == PadMode::replicate && shape[axis] > 0) ||
                      amount <= shape[axis] - (mode == PadMode::reflect ? 1 : 0);
    require(fits || amount == 0, "pad: axis {} of {} is too short to give {} elements in this mode",
            axis, x.shape(), amount);
    shape[axis] += margins.before[axis] + margins.after[axis];
  }
  check_shape("pad", shape);

  Tensor result = ops::empty_in_order(shape, ops::memory_order({&x, 1}), x.dtype(), x.device());
  if (mode == PadMode::constant && shape != x.shape()) ops::fill("pad", result, options.value);
  margins.inside(result).copy_(x.detach());
  if (mode != PadMode::constant) {
    for (const auto& [axis, border, strip] : borders_of(result, margins, mode)) {
      if (mode == PadMode::reflect) {
        ops::reverse_into(strip, axis, border);
      } else {
        border.copy_(strip);
      }
    }
  }
  if (autograd::needs(x)) {
    autograd::record("pad", result, {x}, {}, [margins, mode](autograd::Backward& backward) {
      backward.add(0, fold_borders(backward.gradient(), margins, mode));
    });
  }
  return result;
}

Tensor crop(const Tensor& x, const Margins& margins) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(margins.before[axis] + margins.after[axis] <= x.size(axis),
            "pad: cannot remove {} and {} elements from axis {} of {}", margins.before[axis],
            margins.after[axis], axis, x.shape());
  }
  return margins.inside(x);
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options) {
  require(amounts.size() % 2 == 0 && std::ssize(amounts) / 2 <= x.rank(),
          "pad: expected a pair of amounts for each of the last axes of {}, but got {} amounts",
          x.shape(), amounts.size());
  require(options.mode == PadMode::constant || options.value.as<double>() == 0,
          "pad: only the mode 'constant' takes a value, but got {}", options.value.as<double>());
  Margins added(x.rank());
  Margins removed(x.rank());
  for (std::size_t at = 0; at < amounts.size(); ++at) {
    const std::int64_t amount = amounts[at];
    require(amount > -max_extent && amount < max_extent, "pad: {} is too large an amount", amount);
    Margins& margins = amount < 0 ? removed : added;
    (at % 2 == 0 ? margins.before : margins.after)[-1 - static_cast<int>(at / 2)] =
        std::abs(amount);
  }
  // As in PyTorch, what is reflected or replicated may be among the elements that are removed.
  const bool crops = std::ranges::any_of(amounts, [](std::int64_t amount) { return amount < 0; });
  if (crops && (options.mode == PadMode::reflect || options.mode == PadMode::replicate)) {
    return grow(crop(grow(x, added, options), removed), Margins(x.rank()), {});
  }
  return grow(crop(x, removed), added, options);
}

}  // namespace tenslet
