// Convolution and pooling, each with its gradients.
#include <random>

#include "cases/harness/table.hpp"
#include "cases/reference/windows.hpp"

namespace tenslet::cases {
namespace {

Layout channels_last() {
  return {"channels-last", [](const Shape& shape) {
            return Strides{shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
          }};
}

std::string describe(Size2d size) { return fmt::format("{}x{}", size.height, size.width); }

struct Geometry {
  Shape image;
  std::int64_t filters;
  Size2d size;
  Conv2dOptions options{};

  Shape weight() const { return {filters, image[1] / options.groups, size.height, size.width}; }

  Shape result() const {
    const auto along = [&](int axis, std::int64_t Size2d::*of) {
      return reference::window_count(image[axis], size.*of, options.stride.*of, options.padding.*of,
                                     options.dilation.*of);
    };
    return {image[0], filters, along(2, &Size2d::height), along(3, &Size2d::width)};
  }

  std::string label() const {
    return fmt::format("conv2d stride={} padding={} dilation={} groups={}",
                       describe(options.stride), describe(options.padding),
                       describe(options.dilation), options.groups);
  }
};

Case convolution(const Geometry& geometry, DType dtype, const Layout& images = channels_last(),
                 const Layout& weights = channels_last()) {
  const Conv2dOptions options = geometry.options;
  const auto run = [=](const Tensors& x) { return conv2d(x[0], x[1], {}, options); };
  const auto expect = [=](const Arrays& x) {
    Arrays all = conv2d_gradients(x[0], x[1], x[2], options);
    all.insert(all.begin(), conv2d(x[0], x[1], {}, options));
    return all;
  };
  return {differentiated(geometry.label(), 2, run, expect),
          {{geometry.image, dtype, images},
           {geometry.weight(), dtype, weights},
           {geometry.result(), dtype, images}}};
}

/// A bias, a scale for each channel, a residual and ReLU. The sum before ReLU is a result too.
Case fused(const Geometry& geometry, DType dtype, const Layout& residual = channels_last()) {
  const auto function = [options = geometry.options](auto& x) {
    const auto sum = conv2d(x[0], x[1], x[2], options) * x[3] + x[4];
    return std::vector{relu(sum), sum};
  };
  return {{geometry.label() + " with an epilogue", function},
          {{geometry.image, dtype, channels_last()},
           {geometry.weight(), dtype, channels_last()},
           {{geometry.filters}, float32},
           {{geometry.filters, 1, 1}, dtype},
           {geometry.result(), dtype, residual}}};
}

class Draw {
 public:
  explicit Draw(DType dtype) : engine_(static_cast<unsigned>(dtype) + 1) {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }
  Size2d pair(std::int64_t low, std::int64_t high) {
    return {between(low, high), between(low, high)};
  }
  Layout layout() { return between(0, 2) == 0 ? dense() : channels_last(); }

 private:
  std::mt19937 engine_;
};

Cases random_convolutions(DType dtype) {
  Draw draw(dtype);
  Cases cases;
  for (const std::int64_t channels : {1, 3, 8, 72, 128}) {
    const Size2d size = draw.pair(1, 3);
    const Conv2dOptions options{draw.pair(1, 3), draw.pair(0, 2), draw.pair(1, 2),
                                channels < 8 ? 1 : draw.between(1, 2)};
    const Geometry geometry{{draw.between(1, 3), channels, draw.between(5, 9), draw.between(5, 12)},
                            options.groups * draw.between(1, 40),
                            size,
                            options};
    const Layout images = draw.layout();
    cases.push_back(convolution(geometry, dtype, images, draw.layout()));
  }
  return cases;
}

/// The groups of ResNeXt and RegNet, which CUDA has a kernel for.
void add_narrow_groups(Table& table) {
  const auto grouped = [](const Shape& image, std::int64_t width, Size2d size,
                          Conv2dOptions options) {
    options.groups = image[1] / width;
    return Geometry{image, image[1], size, options};
  };
  table.add("conv_bfloat16.narrow_groups",
            {convolution(grouped({2, 40, 9, 7}, 4, 3, {.padding = 1}), bfloat16),
             convolution(grouped({1, 72, 5, 30}, 8, 3, {.padding = 1}), bfloat16),
             convolution(grouped({1, 48, 11, 10}, 16, 3, {.stride = 2, .padding = 1}), bfloat16,
                         dense(), dense()),
             convolution(grouped({1, 64, 7, 7}, 32, 3, {.padding = 2, .dilation = 2}), bfloat16)});
  table.add("conv_float16.narrow_groups",
            {convolution(grouped({2, 8, 1, 150}, 2, {1, 9}, {.padding = {0, 4}}), float16, dense()),
             fused(grouped({2, 40, 6, 19}, 8, {2, 3}, {.stride = {1, 3}}), float16, dense())});

  // An infinity reaches only its own group.
  Cases spiked;
  for (const std::int64_t width : {4, 8}) {
    Case& test = spiked.emplace_back(fused(grouped({1, 32, 9, 18}, width, 3, {}), bfloat16));
    for (const int at : {0, 1}) test.inputs[at].values = sprinkled(units(), infinity, 0.003);
  }
  table.add("conv_bfloat16.narrow_groups_special_values", spiked);
  table.add("conv_bfloat16.large_narrow_groups",
            {fused(grouped({150, 32, 17, 33}, 4, {1, 2}, {}), bfloat16)});
}

/// Each has enough pixels that an H100 takes Winograd's transforms, in blocks of another width.
void add_winograd(Table& table) {
  table.add("conv_float32.large_winograd",
            {convolution({{30, 16, 17, 18}, 16, 3, {.padding = {2, 0}}}, float32, dense(), dense()),
             fused({{271, 19, 3, 9}, 35, 3, {.padding = {1, 0}}}, float32, dense())});
  // An infinite pixel reaches only the windows that hold it, and stays infinite.
  Case spiked = fused({{360, 16, 5, 3}, 52, 3, {.padding = 1}}, float32);
  spiked.inputs[0].values = sprinkled(sprinkled(units(), infinity, 0.001), not_a_number, 0.0002);
  table.add("conv_float32.large_winograd_special_values", {spiked});
}

void add_convolutions(Table& table) {
  const Geometry padded_3x3{{2, 8, 9, 7}, 16, 3, {.padding = 1}};
  const Geometry point{{2, 72, 5, 6}, 24, 1};
  const Geometry strided{{2, 16, 10, 9}, 8, 3, {.stride = 2, .padding = 1}};
  const Geometry stem{{2, 3, 18, 20}, 16, 7, {.stride = 2, .padding = 3}};
  const Geometry depthwise{{2, 72, 7, 9}, 72, 3, {.padding = 1, .groups = 72}};
  for (const DType dtype : float_dtypes) {
    table.add(name("conv", dtype, "common"),
              {convolution(padded_3x3, dtype), convolution(point, dtype),
               convolution(strided, dtype), convolution(stem, dtype, dense())});
    table.add(name("conv", dtype, "random"), random_convolutions(dtype));
  }
  for (const DType dtype : {float32, bfloat16}) {
    table.add(name("conv", dtype, "shapes"),
              {convolution({{1, 8, 16, 14}, 8, 5}, dtype),
               // Wider than a workgroup, and deep enough to split the weight's gradient.
               convolution({{2, 8, 3, 300}, 8, {1, 3}, {.padding = {0, 1}}}, dtype),
               // Several blocks of filters, and several slices of the depth.
               convolution({{1, 128, 4, 3}, 200, 2, {.padding = 1}}, dtype),
               // Pixels that no window reads, and windows that read only padding.
               convolution({{2, 16, 8, 7}, 8, 1, {.stride = 2}}, dtype),
               convolution({{1, 8, 4, 5}, 8, 2, {{2, 3}, {4, 3}, {2, 3}}}, dtype)});
    table.add(
        name("conv", dtype, "groups"),
        {convolution(depthwise, dtype),
         convolution({{2, 3, 9, 8}, 3, {5, 3}, {{2, 1}, {2, 0}, {1, 2}, 3}}, dtype, dense(),
                     dense()),
         // Depthwise, with several tiles of channels, and with several parts of the pixels.
         convolution({{1, 268, 5, 4}, 268, 3, {.stride = 2, .padding = 1, .groups = 268}}, dtype),
         convolution({{3, 16, 22, 21}, 16, 7, {.padding = 3, .groups = 16}}, dtype),
         convolution({{1, 4, 6, 7}, 8, 3, {.groups = 4}}, dtype),
         convolution({{2, 32, 6, 5}, 32, 3, {.padding = 1, .groups = 4}}, dtype)});
    table.add(
        name("conv", dtype, "depthwise_rows"),
        {convolution({{2, 8, 1, 37}, 8, {1, 17}, {.padding = {0, 8}, .groups = 8}}, dtype),
         convolution({{1, 12, 6, 41}, 12, 5, {.stride = 2, .padding = 2, .groups = 12}}, dtype),
         convolution({{1, 8, 3, 29}, 8, {1, 4}, {.dilation = 3, .groups = 8}}, dtype)});
    table.add(name("conv", dtype, "epilogue"),
              {fused(padded_3x3, dtype), fused(point, dtype), fused(strided, dtype, dense()),
               fused(depthwise, dtype)});
  }
  for (const DType dtype : {float16, bfloat16}) {
    // An infinite pixel reaches only the windows that hold it.
    Case spiked = fused({{3, 3, 30, 41}, 72, 7, {.stride = 2, .padding = 3}}, dtype);
    spiked.inputs[0].values = sprinkled(units(), infinity, 0.001);
    table.add(name("conv", dtype, "stems"),
              {spiked, fused({{2, 1, 12, 13}, 10, 3, {.padding = 1}}, dtype),
               fused({{2, 5, 12, 13}, 8, 5, {.padding = 2}}, dtype)});
  }
  table.add("conv_bfloat16.large_stem",
            {fused({{9, 3, 200, 180}, 16, 3, {.stride = 2}}, bfloat16)});
  table.add("conv_float16.views", {convolution(padded_3x3, float16, stepped(), odd_pitch()),
                                   convolution(strided, float16, repeated(1), column_major())});
  table.add("conv_float32.70001_images", {convolution({{70'001, 2, 2, 1}, 2, {2, 1}}, float32)});
  table.add("conv_bfloat16.large_70001_images",
            {convolution({{70'001, 8, 2, 1}, 8, {2, 1}}, bfloat16)});
  table.add("conv_float32.large_70001_groups",
            {convolution({{1, 70'001, 2, 1}, 70'001, {2, 1}, {.groups = 70'001}}, float32)});
  Geometry tf32 = strided;
  tf32.options.precision = Precision::tf32;
  table.add("conv_tf32.common", {convolution(tf32, float32)});
}

/// `pool` is Tenslet's function, and `expect` the reference's.
template <class Options, class Pool, class Expect>
Case pooling(const char* label, Pool pool, Expect expect, const Input& x, Size2d size,
             const Options& options) {
  const Shape result = expect({x.shape, x.dtype}, size, options, {}).front().shape();
  return {differentiated(
              fmt::format("{} size={} stride={} padding={}", label, describe(size),
                          describe(options.stride.value_or(size)), describe(options.padding)),
              1, [=](const Tensors& in) { return pool(in[0], size, options); },
              [=](const Arrays& in) { return expect(in[0], size, options, in[1]); }),
          {x, {result, x.dtype, x.layout}}};
}

Case maximum_pool(const Input& x, Size2d size, const MaxPoolOptions& options = {}) {
  return pooling("max_pool2d", &tenslet::max_pool2d, &reference::max_pool2d, x, size, options);
}

Case mean_pool(const Input& x, Size2d size, const AvgPoolOptions& options = {}) {
  return pooling("avg_pool2d", &tenslet::avg_pool2d, &reference::avg_pool2d, x, size, options);
}

void add_pools(Table& table) {
  for (const DType dtype : float_dtypes) {
    // Whole numbers tie often, and the negative ones would lose to padding of zeros.
    const Input packed{{2, 72, 9, 8}, dtype, channels_last(), whole_units()};
    const Input planar{{2, 3, 10, 11}, dtype};
    Draw draw(dtype);
    const Input drawn{{2, 6, draw.between(6, 12), draw.between(6, 12)}, dtype, draw.layout()};
    const Size2d size = draw.pair(2, 4);
    table.add(name("pool", dtype, "max"),
              {maximum_pool(packed, 3, {.stride = 2, .padding = 1}), maximum_pool(planar, 2),
               maximum_pool(drawn, size, {draw.pair(1, 3), draw.pair(0, 1), {2, 1}, true})});
    table.add(name("pool", dtype, "mean"),
              {mean_pool(packed, 3, {.stride = 2, .padding = 1, .ceil_mode = true}),
               mean_pool(drawn, size, {draw.pair(1, 3), 1, true, false})});
  }
  table.add("pool_float32.70001_images",
            {maximum_pool({{70'001, 1, 2, 2}}, 2),
             mean_pool({{1, 70'001, 2, 2}, float32, channels_last()}, 2)});
  const Values odd = sprinkled(sprinkled(units(), -infinity, 0.7), not_a_number, 0.1);
  table.add("pool_float32.edges",
            {maximum_pool({{1, 136, 5, 6}, float32, channels_last(), odd}, 3, {2, 1}),
             maximum_pool({{1, 1, 3, 600}, float32, stepped()}, 2),
             maximum_pool({{1, 4, 40, 24}, float32, channels_last()}, {17, 19}, {.stride = 2}),
             mean_pool({{2, 5, 9, 9}, float32, odd_pitch()}, 9)});
}

}  // namespace

void add_windows(Table& table) {
  add_convolutions(table);
  add_narrow_groups(table);
  add_winograd(table);
  add_pools(table);
}

}  // namespace tenslet::cases
