#include <algorithm>

#include <tenslet/convolution.hpp>

#include "ops/random.hpp"
#include "ops/windows.hpp"

namespace tenslet {
namespace {

Tensor drop_channels(std::string_view name, const Tensor& x, int axes, double p, bool training) {
  ops::require_image(name, x, axes);
  ops::require_dropout(name, p);
  if (!training || p == 0) return x;
  Shape shape = x.shape();
  std::fill(shape.end() - axes, shape.end(), 1);
  const Tensor gains = dropout(ones(shape, float32, x.device()), p);
  return (x * gains).to(x.dtype());
}

}  // namespace

Tensor dropout1d(const Tensor& x, double p, bool training) {
  return drop_channels("dropout1d", x, 1, p, training);
}

Tensor dropout2d(const Tensor& x, double p, bool training) {
  return drop_channels("dropout2d", x, x.rank() == 3 ? 1 : 2, p, training);
}

Tensor dropout3d(const Tensor& x, double p, bool training) {
  return drop_channels("dropout3d", x, 3, p, training);
}

}  // namespace tenslet
