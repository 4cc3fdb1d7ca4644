#include "cases/reference/windows.hpp"

#include <cmath>

namespace tenslet::reference {
namespace {

std::vector<Real> elements_of(const Array& array) {
  std::vector<Real> elements(array.numel());
  Reader reader(array);
  for (Real& element : elements) element = reader.next();
  return elements;
}

/// An array whose elements are each a float32 sum of products.
class Sums {
 public:
  explicit Sums(const Shape& shape) : shape_(shape), sums_(count_of(shape)) {}

  void add(std::int64_t at, Real a, Real b) {
    Sum& sum = sums_[at];
    sum.total += a.value * b.value;
    sum.magnitude += std::abs(a.value * b.value);
    sum.error += a.error * std::abs(b.value) + (std::abs(a.value) + a.error) * b.error;
    ++sum.count;
  }

  Array array(DType dtype) const {
    Array result(shape_, dtype);
    Real* out = result.data();
    for (const Sum& sum : sums_) {
      *out++ = computed(sum.total, sum.error + summation_error(sum.count) * sum.magnitude);
    }
    return result;
  }

 private:
  struct Sum {
    double total = 0;
    double magnitude = 0;
    double error = 0;
    std::int64_t count = 0;
  };

  Shape shape_;
  std::vector<Sum> sums_;
};

struct Windows {
  Windows(const Array& x, Size2d size, Size2d stride, Size2d padding, Size2d dilation,
          bool ceil_mode) {
    height = window_count(x.size(2), size.height, stride.height, padding.height, dilation.height,
                          ceil_mode);
    width =
        window_count(x.size(3), size.width, stride.width, padding.width, dilation.width, ceil_mode);
    for (std::int64_t at = 0; at < height * width; ++at) {
      Window& window = list.emplace_back();
      for (std::int64_t tap = 0; tap < size.height * size.width; ++tap) {
        const std::int64_t row =
            at / width * stride.height + tap / size.width * dilation.height - padding.height;
        const std::int64_t column =
            at % width * stride.width + tap % size.width * dilation.width - padding.width;
        if (row < x.size(2) + padding.height && column < x.size(3) + padding.width) ++window.padded;
        if (row < 0 || row >= x.size(2) || column < 0 || column >= x.size(3)) continue;
        window.taps.push_back({tap, row * x.size(3) + column});
      }
    }
  }

  struct Tap {
    std::int64_t number;
    std::int64_t pixel;
  };
  struct Window {
    /// Those that fall on the image.
    std::vector<Tap> taps;
    /// How many fall on the image or its padding.
    std::int64_t padded = 0;
  };

  std::int64_t height;
  std::int64_t width;
  std::vector<Window> list;
};

/// Calls `visit` with the row-major positions in x, the weight and the result of each product.
template <class Visit>
void for_each_product(const Array& x, const Array& weight, const Conv2dOptions& options,
                      const Visit& visit) {
  const Windows windows(x, {weight.size(2), weight.size(3)}, options.stride, options.padding,
                        options.dilation, false);
  const std::int64_t filters = weight.size(0);
  const std::int64_t channels = weight.size(1);
  for (std::int64_t plane = 0; plane < x.size(0) * filters; ++plane) {
    const std::int64_t filter = plane % filters;
    const std::int64_t group = filter / (filters / options.groups);
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      const std::int64_t source = plane / filters * x.size(1) + group * channels + channel;
      const std::int64_t first_pixel = source * x.size(2) * x.size(3);
      const std::int64_t first_tap =
          (filter * channels + channel) * weight.size(2) * weight.size(3);
      std::int64_t out = plane * std::ssize(windows.list);
      for (const Windows::Window& window : windows.list) {
        for (const auto [tap, pixel] : window.taps)
          visit(first_pixel + pixel, first_tap + tap, out);
        ++out;
      }
    }
  }
}

/// Calls `share(window, first pixel, add)`, which calls `add(pixel, weight)` for each element that
/// counts towards the window's result.
template <class Share>
std::vector<Array> pool(const Array& x, const Windows& windows,
                        const std::optional<Array>& gradient, const Share& share) {
  const std::vector<Real> values = elements_of(x);
  const std::vector<Real> given = gradient ? elements_of(*gradient) : std::vector<Real>();
  Sums result({x.size(0), x.size(1), windows.height, windows.width});
  Sums of_x(x.shape());
  std::int64_t out = 0;
  for (std::int64_t first = 0; first < x.numel(); first += x.size(2) * x.size(3)) {
    for (const Windows::Window& window : windows.list) {
      share(window, &values[first], [&](std::int64_t pixel, Real weight) {
        result.add(out, values[first + pixel], weight);
        if (gradient) of_x.add(first + pixel, given[out], weight);
      });
      ++out;
    }
  }
  if (!gradient) return {result.array(x.dtype())};
  return {result.array(x.dtype()), of_x.array(x.dtype())};
}

std::vector<Real> factors_of(const Array& array, const Conv2dOptions& options) {
  std::vector<Real> elements = elements_of(array);
  if (array.dtype() == float32 && options.precision == Precision::tf32) {
    for (Real& element : elements) element.error += 0x1p-10 * std::abs(element.value);
  }
  return elements;
}

}  // namespace

std::int64_t window_count(std::int64_t length, std::int64_t taps, std::int64_t stride,
                          std::int64_t padding, std::int64_t dilation, bool ceil_mode) {
  const std::int64_t slack = ceil_mode ? stride - 1 : 0;
  std::int64_t count = 0;
  while (count * stride + (taps - 1) * dilation < length + 2 * padding + slack &&
         (!ceil_mode || count * stride < length + padding)) {
    ++count;
  }
  return count;
}

Array conv2d(const Array& x, const Array& weight, const std::optional<Array>& bias,
             const Conv2dOptions& options) {
  const Windows windows(x, {weight.size(2), weight.size(3)}, options.stride, options.padding,
                        options.dilation, false);
  const std::vector<Real> pixels = factors_of(x, options);
  const std::vector<Real> weights = factors_of(weight, options);
  Sums sums({x.size(0), weight.size(0), windows.height, windows.width});
  for_each_product(x, weight, options, [&](std::int64_t pixel, std::int64_t tap, std::int64_t out) {
    sums.add(out, pixels[pixel], weights[tap]);
  });
  if (!bias) return sums.array(x.dtype());
  return (sums.array(float32) + bias->reshape({weight.size(0), 1, 1})).to(x.dtype());
}

std::vector<Array> conv2d_gradients(const Array& x, const Array& weight, const Array& gradient,
                                    const Conv2dOptions& options) {
  const std::vector<Real> pixels = factors_of(x, options);
  const std::vector<Real> weights = factors_of(weight, options);
  const std::vector<Real> given = factors_of(gradient, options);
  Sums of_x(x.shape());
  Sums of_weight(weight.shape());
  for_each_product(x, weight, options, [&](std::int64_t pixel, std::int64_t tap, std::int64_t out) {
    of_x.add(pixel, given[out], weights[tap]);
    of_weight.add(tap, given[out], pixels[pixel]);
  });
  return {of_x.array(x.dtype()), of_weight.array(x.dtype())};
}

std::vector<Array> max_pool2d(const Array& x, Size2d size, const MaxPoolOptions& options,
                              const std::optional<Array>& gradient) {
  const Windows windows(x, size, options.stride.value_or(size), options.padding, options.dilation,
                        options.ceil_mode);
  return pool(x, windows, gradient, [](const auto& window, const Real* values, const auto& add) {
    std::int64_t best = window.taps.front().pixel;
    for (const auto [tap, pixel] : window.taps) {
      if (values[pixel].value > values[best].value || std::isnan(values[pixel].value)) best = pixel;
    }
    add(best, Real{1, 0});
  });
}

std::vector<Array> avg_pool2d(const Array& x, Size2d size, const AvgPoolOptions& options,
                              const std::optional<Array>& gradient) {
  const Windows windows(x, size, options.stride.value_or(size), options.padding, 1,
                        options.ceil_mode);
  return pool(x, windows, gradient, [&](const auto& window, const Real*, const auto& add) {
    const std::int64_t count = options.count_include_pad ? window.padded : std::ssize(window.taps);
    const double weight = 1 / static_cast<double>(count);
    // WebGPU's division is good to 2.5 units in the last place.
    for (const auto [tap, pixel] : window.taps) add(pixel, Real{weight, 2.5 * 0x1p-23 * weight});
  });
}

}  // namespace tenslet::reference
