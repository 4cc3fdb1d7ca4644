// Steps that slide a window over images: convolution, im2col and pooling.
#include "cases/reference/windows.hpp"
#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

struct Window {
  Size2d size;
  Size2d stride;
  Size2d padding;
  Size2d dilation;
  bool ceil_mode = false;

  std::int64_t rows(const Shape& x) const {
    return reference::window_count(x[2], size.height, stride.height, padding.height,
                                   dilation.height, ceil_mode);
  }

  std::int64_t columns(const Shape& x) const {
    return reference::window_count(x[3], size.width, stride.width, padding.width, dilation.width,
                                   ceil_mode);
  }

  std::string label(std::string_view name) const {
    const auto text = [](Size2d pair) { return fmt::format("{}x{}", pair.height, pair.width); };
    return fmt::format("{} size={} stride={} padding={} dilation={} ceil_mode={}", name, text(size),
                       text(stride), text(padding), text(dilation), ceil_mode);
  }
};

/// One that fits the image, and whose padding is at most half its size.
Window draw_window(Builder& builder, const Value& x, bool may_dilate) {
  struct Axis {
    std::int64_t size, stride, padding, dilation;
  };
  const auto draw = [&](std::int64_t length) {
    if (length == 0) throw Unbounded();
    Axis axis{builder.between(1, 3), builder.one_of({1, 1, 2, 3}), 0, 1};
    axis.padding = builder.below(axis.size / 2 + 1);
    if (may_dilate && length > 4 && builder.one_in(4)) axis.dilation = 2;
    return axis.size <= length + 2 * axis.padding ? axis : Axis{1, axis.stride, 0, 1};
  };
  const Axis down = draw(x.size(2));
  const Axis across = draw(x.size(3));
  return {{down.size, across.size},
          {down.stride, across.stride},
          {down.padding, across.padding},
          {down.dilation, across.dilation}};
}

/// Each window's elements, as [batch, channels, windows, taps].
class Patches {
 public:
  Patches(const Shape& x, const Window& window)
      : x_(x),
        places_({window.rows(x) * window.columns(x), window.size.height * window.size.width},
                int32) {
    const std::int64_t columns = window.columns(x);
    for (std::int64_t at = 0; at < places_.numel(); ++at) {
      const std::int64_t position = at / places_.size(1);
      const std::int64_t tap = at % places_.size(1);
      const std::int64_t row = position / columns * window.stride.height - window.padding.height +
                               tap / window.size.width * window.dilation.height;
      const std::int64_t column = position % columns * window.stride.width - window.padding.width +
                                  tap % window.size.width * window.dilation.width;
      const bool is_inside = row >= 0 && row < x[2] && column >= 0 && column < x[3];
      // The padding is one more pixel.
      places_.data()[at].value = static_cast<double>(is_inside ? row * x[3] + column : pixels());
    }
  }

  Shape shape() const { return {x_[0], x_[1], places_.size(0), places_.size(1)}; }

  Array of(const Array& x, double padding) const {
    const Array flat = x.to(float32).reshape({x_[0], x_[1], pixels()});
    const Array padded = reference::concat({flat, Array(padding).expand({x_[0], x_[1], 1})}, -1);
    return gather(padded, -1, indices()).reshape(shape());
  }

  Array gradient(const Array& g) const {
    const Array sums =
        gather_gradient({x_[0], x_[1], pixels() + 1}, -1, indices(), g.reshape(indices().shape()));
    return sums.slice(-1, 0, pixels()).reshape(x_);
  }

 private:
  std::int64_t pixels() const { return x_[2] * x_[3]; }

  Array indices() const {
    return places_.reshape({places_.numel()}).expand({x_[0], x_[1], places_.numel()});
  }

  Shape x_;
  Array places_;
};

void add_im2col(Builder& builder, const Value& x, const Window& window) {
  const Patches patches(x.shape, window);
  const Shape shape = patches.shape();
  const auto run = [=](const Tensors& in) {
    return im2col(in[0], window.size, {window.stride, window.padding, window.dilation});
  };
  const auto expect = [=](const Arrays& in) {
    const Array columns = patches.of(in[0], 0).permute({1, 3, 0, 2});
    return unrounded(columns.reshape({shape[1] * shape[3], shape[0] * shape[2]}), x.dtype);
  };
  const auto rule = [=](const Arrays&, const Array&, const Array& g) {
    // Each tap's term may be added in the dtype.
    const double slack = static_cast<double>(shape[3]) * reference::roundoff(x.dtype);
    const Array terms = g.reshape({shape[1], shape[3], shape[0], shape[2]}).permute({2, 0, 3, 1});
    return Arrays{patches.gradient(widened(terms, slack))};
  };
  builder.compute({x}, {window.label("im2col"), run, expect}, rule);
}

void add_max_pool(Builder& builder, const Value& x, const Window& window) {
  constexpr double never_greatest = -1000;
  const Patches patches(x.shape, window);
  const auto run = [=](const Tensors& in) {
    return max_pool2d(in[0], window.size,
                      {window.stride, window.padding, window.dilation, window.ceil_mode});
  };
  const auto expect = [=](const Arrays& in) {
    const Shape shape{x.size(0), x.size(1), window.rows(x.shape), window.columns(x.shape)};
    return unrounded(max(patches.of(in[0], never_greatest), -1).reshape(shape), x.dtype);
  };
  const auto rule = [=](const Arrays& in, const Array&, const Array& g) {
    const Array taps = patches.of(in[0], never_greatest);
    const Array first = argmax(taps, -1, true);
    const Array is_first =
        gather_gradient(taps.shape(), -1, first, Array(1.0).expand(first.shape()));
    const Array doubt = transformed(contenders(taps, -1), [](Real at) {
      return Real{0, at.error};
    });
    return Arrays{patches.gradient((is_first + doubt) * g.reshape(first.shape()))};
  };
  builder.compute({x}, {window.label("max_pool2d"), run, expect}, rule);
}

/// The reference is the gradient of the convolution that would give x's shape.
void add_transposed_convolution(Builder& builder, const Value& x, const Window& window,
                                std::int64_t groups) {
  const std::int64_t filters = builder.between(1, groups == 1 ? 9 : 2);
  const Size2d extra{builder.below(window.stride.height), builder.below(window.stride.width)};
  Shape shape{x.size(0), groups * filters};
  for (const auto side : {&Size2d::height, &Size2d::width}) {
    shape.push_back((x.size(shape.size()) - 1) * window.stride.*side - 2 * window.padding.*side +
                    (window.size.*side - 1) * window.dilation.*side + extra.*side + 1);
  }
  if (shape[2] < 1 || shape[3] < 1 || reference::count_of(shape) > most_elements) throw Unbounded();
  const Value weight =
      builder.shaped({x.size(1), filters, window.size.height, window.size.width}, x.dtype);
  const Value bias = builder.shaped({shape[1]}, builder.float_dtype());

  const Conv2dOptions options{window.stride, window.padding, window.dilation, groups};
  const auto run = [=](const Tensors& in) {
    return conv_transpose2d(in[0], in[1], in[2],
                            {window.stride, window.padding, extra, groups, window.dilation});
  };
  const auto expect = [=](const Arrays& in) {
    const Array y =
        conv2d_gradients(Array(shape, float32), in[1].to(float32), in[0].to(float32), options)[0];
    // The bias may be added to a result that was stored.
    return unrounded(rounded(y, x.dtype) + in[2].unsqueeze(1).unsqueeze(1), x.dtype);
  };
  const auto rule = [=](const Arrays& in, const Array&, const Array& g) {
    return Arrays{conv2d(g, in[1], {}, options), conv2d_gradients(g, in[1], in[0], options)[1],
                  g.transpose(1, 3)};
  };
  const std::string label = window.label(fmt::format("conv_transpose2d groups={}", groups));
  builder.compute({x, weight, bias}, {label, run, expect}, rule);
}

}  // namespace

void add_convolution(Builder& builder) {
  const Value x = builder.any_float(4, 4);
  const Window window = draw_window(builder, x, true);
  if (x.size(1) == 0) throw Unbounded();
  if (builder.one_in(6)) return add_im2col(builder, x, window);
  std::int64_t groups = builder.one_in(2) ? 1 : builder.between(1, x.size(1));
  while (x.size(1) % groups != 0) ++groups;
  if (builder.one_in(3)) return add_transposed_convolution(builder, x, window, groups);
  const std::int64_t filters = groups * builder.size(groups == 1 ? 24 : 2);
  const Shape shape{filters, x.size(1) / groups, window.size.height, window.size.width};
  Values operands{x, builder.shaped(shape, x.dtype)};
  if (builder.one_in(2)) operands.push_back(builder.shaped({filters}, builder.float_dtype()));

  const Conv2dOptions options{window.stride, window.padding, window.dilation, groups};
  const auto convolve = [=](auto& in) {
    return conv2d(in[0], in[1], in.size() > 2 ? std::optional(in[2]) : std::nullopt, options);
  };
  const auto expect = [=](Arrays in) {
    for (Array& operand : in) operand = operand.to(float32);
    return unrounded(convolve(in), x.dtype);
  };
  const auto rule = [=](const Arrays& in, const Array&, const Array& g) {
    Arrays terms = conv2d_gradients(in[0], in[1], g, options);
    if (in.size() > 2) terms.push_back(g.transpose(1, 3));
    return terms;
  };
  const std::string label = window.label(fmt::format("conv2d groups={}", groups));
  builder.compute(operands, {label, convolve, expect}, rule);
}

void add_pooling(Builder& builder) {
  const Value x = builder.any_float(4, 4);
  const bool is_max = builder.one_in(2);
  Window window = draw_window(builder, x, is_max);
  window.ceil_mode = builder.one_in(3);
  if (is_max) return add_max_pool(builder, x, window);

  const AvgPoolOptions options{window.stride, window.padding, window.ceil_mode, builder.one_in(2)};
  const Size2d size = window.size;
  builder.compute(
      {x},
      {window.label(fmt::format("avg_pool2d pad={}", options.count_include_pad)),
       [=](const Tensors& in) { return avg_pool2d(in[0], size, options); },
       [=](const Arrays& in) { return avg_pool2d(in[0], size, options, {})[0]; }},
      [=](auto& in, auto&, auto& g) { return Arrays{avg_pool2d(in[0], size, options, g)[1]}; });
}

}  // namespace tenslet::programs
