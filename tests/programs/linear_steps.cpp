// Steps that multiply by a fixed matrix along an axis: running sums and the resizing of images.
#include <algorithm>
#include <cmath>

#include <tenslet/convolution.hpp>
#include <tenslet/resampling.hpp>
#include <tenslet/sorting.hpp>

#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

using std::int64_t;

/// weight(i, j) is the share of input i in output j.
Array matrix_of(int64_t in, int64_t out, const std::function<Real(int64_t, int64_t)>& weight) {
  Array matrix({in, out}, float32);
  for (int64_t at = 0; at < matrix.numel(); ++at) matrix.data()[at] = weight(at / out, at % out);
  return matrix;
}

Array along(const Array& x, int axis, const Array& matrix) {
  return matmul(x.to(float32).transpose(axis, -1), matrix).transpose(axis, -1);
}

Array resizing(int64_t in, int64_t out, const InterpolateOptions& options) {
  const auto scale = static_cast<double>(in) / static_cast<double>(out);
  return matrix_of(in, out, [&](int64_t i, int64_t j) -> Real {
    if (options.mode == InterpolateMode::nearest) {
      // In float32, as PyTorch has it.
      const float step = static_cast<float>(in) / static_cast<float>(out);
      return {i == std::min(static_cast<int64_t>(static_cast<float>(j) * step), in - 1) ? 1.0 : 0};
    }
    if (options.mode == InterpolateMode::area) {
      const int64_t first = j * in / out;
      const int64_t end = ((j + 1) * in + out - 1) / out;
      const double share = i >= first && i < end ? 1 / static_cast<double>(end - first) : 0;
      return {share, share * 0x1p-22};
    }
    const auto last = static_cast<double>(in - 1);
    const double place =
        options.align_corners
            ? last * static_cast<double>(j) / static_cast<double>(std::max<int64_t>(out - 1, 1))
            : std::clamp((static_cast<double>(j) + 0.5) * scale - 0.5, 0.0, last);
    const double distance = std::abs(place - static_cast<double>(i));
    const double error = (place + 2) * 0x1p-22;
    return {std::max(1 - distance, 0.0), distance < 1 + error ? error : 0};
  });
}

}  // namespace

void add_running_sum(Builder& builder) {
  const Value x = builder.any_float(1, 5);
  const int axis = builder.axis_of(x);
  if (x.numel() == 0 || x.size(axis) > 130) throw Unbounded();
  const Array triangle = matrix_of(x.size(axis), x.size(axis),
                                   [](int64_t i, int64_t j) { return Real{i <= j ? 1.0 : 0}; });
  builder.compute(
      {x},
      {fmt::format("cumsum axis={}", axis), [=](const Tensors& in) { return cumsum(in[0], axis); },
       [=](const Arrays& in) { return unrounded(along(in[0], axis, triangle), x.dtype); }},
      [=](auto&, auto&, auto& g) { return Arrays{along(g, axis, triangle.T())}; }, Saves::nothing);
}

void add_resizing(Builder& builder) {
  const Value x = builder.any_float(4, 4);
  if (x.numel() == 0) throw Unbounded();
  InterpolateOptions options;
  options.mode = builder.one_of({InterpolateMode::nearest, InterpolateMode::bilinear,
                                 InterpolateMode::bilinear, InterpolateMode::area});
  options.align_corners = options.mode == InterpolateMode::bilinear && builder.one_in(2);
  for (const int axis : {2, 3}) {
    options.size.push_back(builder.one_in(3) ? 2 * x.size(axis) : builder.between(1, 9));
  }
  if (x.size(0) * x.size(1) * options.size[0] * options.size[1] > most_elements) throw Unbounded();
  const Array down = resizing(x.size(2), options.size[0], options);
  const Array across = resizing(x.size(3), options.size[1], options);
  const Value result = builder.compute(
      {x},
      {fmt::format("interpolate mode={} align_corners={}", static_cast<int>(options.mode),
                   options.align_corners),
       [=](const Tensors& in) { return interpolate(in[0], options); },
       [=](const Arrays& in) {
         return unrounded(along(along(in[0], 2, down), 3, across), x.dtype);
       }},
      [=](auto&, auto&, auto& g) { return Arrays{along(along(g, 2, down.T()), 3, across.T())}; });
  // Where the size stays, Tenslet may give a view.
  builder.seal(x);
  builder.seal(result);
}

}  // namespace tenslet::programs
