// Pooling and its gradient: the host's side of kernels/pool.cuh.
#include <algorithm>
#include <array>
#include <limits>

#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "backends/cuda/plan/windows.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "base/shape.hpp"

namespace tenslet::cuda {
namespace {

constexpr int threads = 256;

bool is_channels_last(const View& image) { return image.shape[1] > 1 && image.strides[1] == 1; }

/// The widest packet of channels, up to 16 bytes, that is one aligned access in all these images.
int packet_width(std::initializer_list<View> images) {
  const auto bytes = static_cast<int>(size_of(images.begin()->dtype));
  int width = ir::max_alignment / bytes;
  const auto suits = [&](const View& image) {
    const auto is_aligned = [&](int axis) {
      return image.shape[axis] == 1 || image.strides[axis] % width == 0;
    };
    return is_channels_last(image) && image.shape[1] % width == 0 &&
           image.alignment >= width * bytes && std::ranges::all_of(std::array{0, 2, 3}, is_aligned);
  };
  while (width > 1 && !std::ranges::all_of(images, suits)) width /= 2;
  return width;
}

/// The template arguments that say how to pool.
std::string describe(const ir::Pool& pool) {
  constexpr std::array kinds{"max", "mean", "padded_mean"};
  std::string text = fmt::format("Pooling::{}", kinds.at(static_cast<std::size_t>(pool.kind)));
  for (int axis = 0; axis < 2; ++axis) {
    text += fmt::format(", WindowAxis<{}, {}, {}, {}>", pool.size[axis], pool.window.stride[axis],
                        pool.window.padding[axis], pool.window.dilation[axis]);
  }
  return text;
}

/// Gives a thread to each packet of the last image. `kernel` lacks its last template argument.
void add_step(const char* name, const std::string& kernel, std::initializer_list<View> images,
              int width, const Planning& planning) {
  const View& result = *std::prev(images.end());
  const std::int64_t packets = element_count(result.shape) / width;
  const bool wide = std::ranges::any_of(images, [](const View& image) {
    const auto span = image.extent_bytes() / static_cast<std::int64_t>(size_of(image.dtype));
    return span > std::numeric_limits<std::int32_t>::max() - threads;
  });
  Step step{.name = name,
            .header = "pool.cuh",
            .definitions = fmt::format("using Kernel = {}, PixelGrid<{}, {}, {}>>;", kernel,
                                       wide ? "u64" : "u32", width, is_channels_last(result)),
            .grid = grid_of(ceil_div(packets, threads)),
            .threads = threads};
  Parameters& parameters = step.parameters;
  const auto add_index = [&](std::int64_t value) {
    return wide ? parameters.add(value) : parameters.add(static_cast<std::uint32_t>(value));
  };
  for (const View& image : images) {
    parameters.add_address(image.place);
    for (const std::int64_t stride : image.strides) add_index(stride);
    for (const int axis : {2, 3}) parameters.add(static_cast<std::int32_t>(image.shape[axis]));
  }
  add_index(packets);
  for (const std::int64_t size : {result.shape[1] / width, result.shape[2], result.shape[3]}) {
    add_divisor(parameters, size, wide);
  }
  parameters.add_traversal();
  planning.plan.steps.push_back(std::move(step));
}

void add_pool(const char* name, const ir::Pool& pool, const View& x, const View& result, int width,
              const Planning& planning) {
  const std::string kernel =
      fmt::format("Pool<{}, {}, {}", type_name(x.dtype), type_name(result.dtype), describe(pool));
  add_step(name, kernel, {x, result}, width, planning);
}

}  // namespace

void add_steps(const ir::Pool& pool, const Planning& planning) {
  const View& x = planning.inputs[0];
  const View& result = planning.outputs[0];
  add_pool("pool", pool, x, result, packet_width({x, result}), planning);
}

void add_steps(const ir::PoolGradient& primitive, const Planning& planning) {
  const View& gradient = planning.inputs[0];
  const View& x = planning.inputs[1];
  const View& result = planning.outputs[0];
  const int width = packet_width({gradient, x, result});
  View chosen = gradient;
  if (primitive.pool.kind == ir::Pool::Kind::max) {
    const Shape& shape = gradient.shape;
    const Strides by_pixel{shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
    const bool fits_byte = std::int64_t{primitive.pool.size[0]} * primitive.pool.size[1] <= 255;
    chosen = planning.plan.scratch(fits_byte ? uint8 : int32, shape,
                                   is_channels_last(x) ? by_pixel : contiguous_strides(shape));
    add_pool("pool_choice", primitive.pool, x, chosen, width, planning);
  }
  add_step("pool_gradient",
           fmt::format("PoolGradient<{}, {}, {}", type_name(x.dtype), type_name(chosen.dtype),
                       describe(primitive.pool)),
           {gradient, chosen, result}, width, planning);
}

}  // namespace tenslet::cuda
