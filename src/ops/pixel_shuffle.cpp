// Trading channels for pixels, as one copy of a view.
#include <tenslet/resampling.hpp>
#include <tenslet/shaping.hpp>

#include "base/check.hpp"
#include "ops/layout.hpp"
#include "ops/windows.hpp"

namespace tenslet {
namespace {

void check(std::string_view name, const Tensor& x, std::int64_t factor) {
  require(x.rank() >= 3, "{}: expected x [..., channels, height, width], but got {}", name,
          x.shape());
  require(factor > 0 && factor < ops::position_limit,
          "{}: the factor must be positive and under 2^30, but is {}", name, factor);
}

/// Splits x's last three axes into the five of `split`, and copies them in the order `planar`, or
/// in the order `channels_last` if x is that. They then merge into [channels, height, width].
Tensor rearrange(const Tensor& x, const Shape& split, const Dims& planar, const Dims& channels_last,
                 const Shape& merged) {
  const bool is_channels_last = x.size(-3) > 1 && x.strides()[-3] < x.strides()[-1];
  const auto leading = [&](const Shape& last) {
    Shape shape = x.shape().slice(0, -3);
    for (const std::int64_t size : last) shape.push_back(size);
    return shape;
  };
  const Tensor moved = movedim(x.reshape(leading(split)), is_channels_last ? channels_last : planar,
                               Dims{-5, -4, -3, -2, -1});
  const Tensor copy = ops::row_major_copy(moved);
  if (!is_channels_last) return copy.reshape(leading(merged));
  return movedim(copy.reshape(leading({merged[1], merged[2], merged[0]})), -1, -3);
}

}  // namespace

Tensor pixel_shuffle(const Tensor& x, std::int64_t factor) {
  check("pixel_shuffle", x, factor);
  const std::int64_t block = factor * factor;
  require(x.size(-3) % block == 0, "pixel_shuffle: {} does not divide the channels of x {}", block,
          x.shape());
  const std::int64_t channels = x.size(-3) / block;
  return rearrange(x, {channels, factor, factor, x.size(-2), x.size(-1)}, {-5, -2, -4, -1, -3},
                   {-2, -4, -1, -3, -5}, {channels, x.size(-2) * factor, x.size(-1) * factor});
}

Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor) {
  check("pixel_unshuffle", x, factor);
  require(x.size(-2) % factor == 0 && x.size(-1) % factor == 0,
          "pixel_unshuffle: {} does not divide the height and width of x {}", factor, x.shape());
  const std::int64_t height = x.size(-2) / factor;
  const std::int64_t width = x.size(-1) / factor;
  return rearrange(x, {x.size(-3), height, factor, width, factor}, {-5, -3, -1, -4, -2},
                   {-4, -2, -5, -3, -1}, {x.size(-3) * factor * factor, height, width});
}

}  // namespace tenslet
