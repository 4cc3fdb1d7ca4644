// Square convolutions, padded to keep their size. Their operands are made as [batch, height, width,
// channels], so that they are channels-last on both sides.
#include <cmath>

#include <tenslet/convolution.hpp>

#include "workload.hpp"

namespace tenslet::bench {
namespace {

constexpr std::int64_t sampled_images = 3;

Tensor as_image(const Tensor& x) { return x.permute({0, 3, 1, 2}); }
Tensor by_pixel(const Tensor& x) { return x.permute({0, 2, 3, 1}); }

}  // namespace

Workload convolution_workload(const Row& row) {
  const std::int64_t batch = row.sizes[0];
  const std::int64_t channels = row.sizes[1];
  const std::int64_t filters = row.sizes[2];
  const std::int64_t side = row.sizes[3];
  const std::int64_t taps = row.sizes[4];
  const Conv2dOptions options{.stride = row.sizes[5], .padding = taps / 2};
  const std::int64_t out = (side + taps / 2 * 2 - taps) / row.sizes[5] + 1;
  const auto real = [](std::int64_t size) { return static_cast<double>(size); };
  const double depth = real(taps) * real(taps) * real(channels);
  const double flops = 2 * real(batch) * real(out) * real(out) * real(filters) * depth;

  // The weights' gradient sums over the images, so a check of it can leave none out.
  const Dims samples = row.kind == Kind::convolution ? Dims{sampled_images} : Dims{};
  return {.inputs = {{"x", {batch, side, side, channels}, samples},
                     {"weight", {filters, taps, taps, channels}, {}, 1 / std::sqrt(depth)}},
          .result = {"result", {batch, out, out, filters}, samples},
          .flops = flops,
          .call = [options](const std::vector<Tensor>& in) {
            return by_pixel(conv2d(as_image(in[0]), as_image(in[1]), {}, options));
          }};
}

}  // namespace tenslet::bench
