// Convolutions and pools.
#include <algorithm>
#include <cmath>

#include <tenslet/convolution.hpp>
#include <tenslet/indexing.hpp>
#include <tenslet/math.hpp>
#include <tenslet/shaping.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

/// An entry for each spatial axis.
struct Window {
  Ints size;
  Ints stride;
  Ints dilation;
  Ints before;
  Ints after;

  Window(const Call& call, Ints sizes)
      : size(checked(std::move(sizes), 1)),
        stride(list(call, "strides", 1, 1)),
        dilation(list(call, "dilations", 1, 1)) {
    if (rank() < 1 || rank() > 3) fail<UnsupportedError>("it takes one to three spatial axes");
    const Ints pads = list(call, "pads", 2, 0);
    before.assign(pads.begin(), pads.begin() + rank());
    after.assign(pads.begin() + rank(), pads.end());
  }

  /// With the padding that `auto_pad` gives to x.
  Window(const Call& call, Ints sizes, const Tensor& x) : Window(call, std::move(sizes)) {
    expect(x.rank() == rank() + 2, "an input with the kernel's spatial axes");
    if (!call.text("auto_pad").starts_with("SAME")) return;
    for (int axis = 0; axis < rank(); ++axis) {
      const std::int64_t length = x.size(axis + 2);
      const std::int64_t last_start = (length - 1) / stride[axis] * stride[axis];
      share(call, axis, std::max<std::int64_t>(last_start + reach(axis) - length, 0));
    }
  }

  int rank() const { return static_cast<int>(size.size()); }
  std::int64_t reach(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }

  void share(const Call& call, int axis, std::int64_t padding) {
    const std::int64_t half = padding >> 1;
    before[axis] = call.text("auto_pad") == "SAME_UPPER" ? half : padding - half;
    after[axis] = padding - before[axis];
  }

  static Ints checked(Ints values, std::int64_t least) {
    for (const std::int64_t value : values) {
      if (value < least || value > 1 << 30) fail<ArgumentError>("a window cannot have {}", value);
    }
    return values;
  }

  /// An attribute with `per_axis` entries for each axis, whose least value is its default.
  Ints list(const Call& call, std::string_view name, std::size_t per_axis,
            std::int64_t least) const {
    const Ints values = call.has(name) ? call.ints(name) : Ints(per_axis * size.size(), least);
    if (values.size() != per_axis * size.size())
      fail<ArgumentError>("its {} do not fit its kernel", name);
    return checked(values, least);
  }
};

template <int N>
SizeNd<N> sizes(const Ints& values) {
  if constexpr (N == 1) {
    return values[0];
  } else if constexpr (N == 2) {
    return {values[0], values[1]};
  } else {
    return {values[0], values[1], values[2]};
  }
}

/// Calls `visit` with the number of spatial axes as a constant.
template <class Visit>
Tensor with_rank(const Window& window, const Visit& visit) {
  if (window.rank() == 1) return visit(std::integral_constant<int, 1>());
  if (window.rank() == 2) return visit(std::integral_constant<int, 2>());
  return visit(std::integral_constant<int, 3>());
}

template <int N, class... Functions>
auto for_rank(Functions... functions) {
  return std::get<N - 1>(std::tuple(functions...));
}

Ints spatial_sizes(const Tensor& x) {
  expect(x.rank() >= 3, "at least three axes");
  return {x.shape().begin() + 2, x.shape().end()};
}

Tensor convolve_transposed(const Call& call) {
  const DType dtype = product_dtype(call[0], call[1]);
  const Tensor x = call[0].to(dtype);
  const Tensor weight = call[1].to(dtype);
  Window window(call, spatial_sizes(weight));
  const Ints extra = window.list(call, "output_padding", 1, 0);
  const Ints wanted = Window::checked(call.ints("output_shape"), 0);
  // What is cut from both ends is left to the kernel, and the rest is a crop or a pad.
  Ints cut;
  Ints before;
  Ints after;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t spread = x.size(axis + 2) * window.stride[axis];
    const std::int64_t whole = spread - window.stride[axis] + window.reach(axis) + extra[axis];
    if (!wanted.empty()) {
      window.share(call, axis, whole - wanted.at(wanted.size() - window.rank() + axis));
    } else if (call.text("auto_pad").starts_with("SAME")) {
      window.share(call, axis, whole - spread);
    }
    const std::int64_t end = window.after[axis] - extra[axis];
    cut.push_back(std::max<std::int64_t>(std::min(window.before[axis], end), 0));
    before.push_back(cut[axis] - window.before[axis]);
    after.push_back(cut[axis] - end);
  }
  const Tensor y = with_rank(window, [&](auto rank) {
    constexpr int n = decltype(rank)::value;
    return for_rank<n>(conv_transpose1d, conv_transpose2d, conv_transpose3d)(
        x, weight, {},
        {.stride = sizes<n>(window.stride),
         .padding = sizes<n>(cut),
         .groups = call.count("group", 1),
         .dilation = sizes<n>(window.dilation)});
  });
  const Tensor padded = pad_last_axes(y, before, after, 0);
  return call.has(2) ? padded + along(call[2], 1, y.rank()) : padded;
}

Tensor fused_convolution(const Call& call) {
  const Tensor y = convolve(call, call[0], call[1], call.optional(2));
  return activate(call.text("activation"), call.has(3) ? y + call[3] : y,
                  call.attribute("activation_params").floats);
}

Tensors causal_convolution(const Call& call) {
  const Tensor weight = call[1];
  const std::int64_t dilation = call.count("dilation", 1);
  const std::int64_t history = (weight.size(2) - 1) * dilation;
  const Tensor x = call.has(3) ? concat({call[3], call[0]}, 2) : pad(call[0], {history, 0});
  const Tensor state = x.slice(2, call[0].size(2));
  if (call[0].size(2) == 0) return {call[0], state};
  const DType dtype = product_dtype(x, weight);
  const Tensor y = conv1d(x.to(dtype), weight.to(dtype), call.optional(2),
                          {.dilation = dilation, .groups = x.size(1)});
  return {call.text("activation", "none") == "none" ? y : silu(y), state};
}

/// A pool whose windows are spelled out, for what the library's pools do not take.
class Pool {
 public:
  Pool(const Call& call, const Tensor& x) : window_(call, call.ints("kernel_shape"), x) {
    const bool rounds_up = call.flag("ceil_mode") && call.text("auto_pad", "NOTSET") == "NOTSET";
    for (int axis = 0; axis < window_.rank(); ++axis) {
      const std::int64_t end = window_.before[axis] + x.size(axis + 2);
      const std::int64_t room = end + window_.after[axis] - window_.reach(axis);
      const std::int64_t stride = window_.stride[axis];
      const std::int64_t last_start = (room + stride - 1) / stride * stride;
      overhang_.push_back(rounds_up && last_start < end ? last_start - room : 0);
    }
  }

  const Window& window() const { return window_; }

  bool overhangs() const { return std::ranges::max(overhang_) > 0; }

  bool is_plain() const {
    for (int axis = 0; axis < window_.rank(); ++axis) {
      if (window_.dilation[axis] != 1 || 2 * window_.before[axis] > window_.size[axis])
        return false;
    }
    return window_.before == window_.after && !overhangs();
  }

  /// [batch, channels, positions..., elements of a window]. Past the padding lies `beyond`.
  Tensor windows(const Tensor& x, const Number& padding, const Number& beyond) const {
    Tensor y = pad_last_axes(x, window_.before, window_.after, padding);
    y = pad_last_axes(y, Ints(overhang_.size()), overhang_, beyond);
    for (int axis = 0; axis < window_.rank(); ++axis) {
      y = unfold(y, axis + 2, window_.reach(axis), window_.stride[axis])
              .slice(-1, 0, window_.reach(axis), window_.dilation[axis]);
    }
    return flatten(y, window_.rank() + 2);
  }

 private:
  Window window_;
  Ints overhang_;
};

Tensors max_pool(const Call& call) {
  const Tensor x = call[0];
  const Pool pool(call, x);
  const Window& window = pool.window();
  if (pool.is_plain() && is_float(x.dtype()) && !call.wants(1)) {
    return {with_rank(window, [&](auto rank) {
      constexpr int n = decltype(rank)::value;
      return for_rank<n>(max_pool1d, max_pool2d, max_pool3d)(
          x, sizes<n>(window.size),
          {.stride = sizes<n>(window.stride), .padding = sizes<n>(window.before)});
    })};
  }
  const Number least = is_float(x.dtype()) ? Number(-HUGE_VAL) : Number(INT32_MIN);
  const Tensor windows = pool.windows(x, least, least);
  if (!call.wants(1)) return {max(windows, -1)};
  Dims order = axes_from(0, x.rank());
  if (call.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
  const Tensor positions =
      arange(x.numel(), int64, x.device()).reshape(x.permute(order).shape()).permute(order);
  const Tensor best = argmax(windows, -1, true);
  return {max(windows, -1), gather(pool.windows(positions, -1, -1), -1, best).squeeze(-1)};
}

Tensor average_pool(const Call& call) {
  const Tensor x = call[0];
  const Pool pool(call, x);
  const Window& window = pool.window();
  const bool counts_padding = call.flag("count_include_pad");
  if (pool.is_plain()) {
    return with_rank(window, [&](auto rank) {
      constexpr int n = decltype(rank)::value;
      return for_rank<n>(avg_pool1d, avg_pool2d, avg_pool3d)(x, sizes<n>(window.size),
                                                             {.stride = sizes<n>(window.stride),
                                                              .padding = sizes<n>(window.before),
                                                              .count_include_pad = counts_padding});
    });
  }
  if (counts_padding && pool.overhangs() && std::ranges::max(window.dilation) > 1) {
    // ONNX's reference counts what lies past the padding here, and ONNX Runtime does not.
    fail<UnsupportedError>("dilations with both ceil_mode and count_include_pad are ambiguous");
  }
  const Tensor inside = ones(x.slice(0, 0, 1).slice(1, 0, 1).shape(), float32, x.device());
  const Tensor counts = sum(pool.windows(inside, counts_padding ? 1 : 0, 0), -1);
  return (sum(pool.windows(x, 0, 0), -1, false, float32) / counts).to(x.dtype());
}

Tensor lp_pool(const Call& call) {
  const auto order = static_cast<double>(call.count("p", 2));
  return vector_norm(Pool(call, call[0]).windows(call[0], 0, 0), order, -1);
}

Tensor columns_to_image(const Call& call) {
  const Window window(call, call.ints(2));
  if (window.rank() != 2 || window.before != window.after) {
    fail<UnsupportedError>("it takes two spatial axes, and the same pads at both ends");
  }
  const Ints image = call.ints(1);
  return fold(call[0], {image.at(0), image.at(1)}, sizes<2>(window.size),
              {sizes<2>(window.stride), sizes<2>(window.before), sizes<2>(window.dilation)});
}

}  // namespace

Tensor convolve(const Call& call, const Tensor& x, const Tensor& weight,
                const OptionalTensor& bias) {
  Window window(call, spatial_sizes(weight), x);
  const DType dtype = product_dtype(x, weight);
  Tensor image = x.to(dtype);
  if (window.before != window.after) {
    image = pad_last_axes(image, window.before, window.after, 0);
    std::ranges::fill(window.before, 0);
  }
  return with_rank(window, [&](auto rank) {
    constexpr int n = decltype(rank)::value;
    return for_rank<n>(conv1d, conv2d, conv3d)(image, weight.to(dtype), bias,
                                               {.stride = sizes<n>(window.stride),
                                                .padding = sizes<n>(window.before),
                                                .dilation = sizes<n>(window.dilation),
                                                .groups = call.count("group", 1)});
  });
}

Operators window_operators() {
  static const std::string window =
      "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations kernel_shape pads strides ";
  static const std::string average = window + "ceil_mode count_include_pad";
  static const std::string transposed = window + "group output_padding output_shape";
  static const std::string lp = window + "ceil_mode p";
  static const std::string greatest = window + "ceil_mode storage_order";
  static const std::string fused =
      fmt::format("{}activation_params {}", activation_attribute, convolution_attributes);
  return {
      {"AveragePool", "d", average, average_pool},
      {"CausalConvWithState", "dddd", "activation=none|silu|swish dilation", causal_convolution},
      {"Col2Im", "dhh", "dilations pads strides", columns_to_image},
      {"Conv", "ddd", convolution_attributes,
       [](const Call& call) { return convolve(call, call[0], call[1], call.optional(2)); }},
      {"ConvTranspose", "ddd", transposed, convolve_transposed},
      {"LpPool", "d", lp, lp_pool},
      {"MaxPool", "d", greatest, max_pool},
      {"com.microsoft.FusedConv", "dddd", fused, fused_convolution},
  };
}

}  // namespace tenslet::onnx
