// The functions of convolution.hpp, with PyTorch's arguments in PyTorch's order.
#include "layers.hpp"
#include "named_tuple.hpp"
#include "sizes.hpp"

namespace tenslet::python {

/// The size of an adaptive pool's result, in which None keeps a size.
struct OutputSize {
  Dims sizes;
};

template <>
struct Form<OutputSize> {
  using Type = std::variant<std::int64_t, std::vector<std::optional<std::int64_t>>>;
  static OutputSize take(const Type& given) {
    if (const auto* all = std::get_if<0>(&given)) return {Dims{*all}};
    Dims sizes;
    for (const std::optional<std::int64_t>& size : std::get<1>(given)) {
      sizes.push_back(size.value_or(-1));
    }
    return {sizes};
  }
};

namespace {

using std::int64_t;
using OptionalTensor = const std::optional<Tensor>&;
using OptionalDims = const std::optional<Dims>&;
using Pooled = std::variant<Tensor, ValuesAndIndices>;

template <int N, auto plain, auto transposed>
void bind_convolutions(nb::module_& module, const char* name, const char* transposed_name) {
  const auto bias = "bias"_a = nb::none();
  const auto precision = "precision"_a = nb::none();
  def(
      module, name,
      [](const Tensor& x, const Tensor& weight, OptionalTensor addend, const Dims& stride,
         const ConvPadding& padding, const Dims& dilation, int64_t groups,
         std::optional<Precision> mode) {
        const auto read = SizeReader<N>::of_family("conv");
        return plain(x, weight, addend,
                     {read("stride", stride), read("padding", padding.amounts),
                      read("dilation", dilation), groups, mode, padding.is_same});
      },
      "Correlates x [batch, channels, ...] with weight [filters, channels / groups, taps...].\n"
      "The result is channels-last in memory.",
      "x"_a, "weight"_a, bias, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1,
      precision);
  def(
      module, transposed_name,
      [](const Tensor& x, const Tensor& weight, OptionalTensor addend, const Dims& stride,
         const Dims& padding, const Dims& output_padding, int64_t groups, const Dims& dilation,
         std::optional<Precision> mode) {
        const auto read = SizeReader<N>::of_family("conv_transpose");
        return transposed(
            x, weight, addend,
            {read("stride", stride), read("padding", padding),
             read("output_padding", output_padding), groups, read("dilation", dilation), mode});
      },
      "The adjoint of a convolution, for weight [channels, filters / groups, taps...]. The\n"
      "result is channels-last in memory.",
      "x"_a, "weight"_a, bias, "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "dilation"_a = 1, precision);
}

Im2colOptions window_options(const SizeReader<2>& read, const Dims& stride, const Dims& padding,
                             const Dims& dilation) {
  return {read("stride", stride), read("padding", padding), read("dilation", dilation)};
}

void bind_columns(nb::module_& module) {
  const auto stride = "stride"_a = 1;
  const auto padding = "padding"_a = 0;
  const auto dilation = "dilation"_a = 1;
  def(
      module, "im2col",
      [](const Tensor& x, const Dims& size, const Dims& step, const Dims& margin, const Dims& gap) {
        const SizeReader<2> read{"im2col"};
        return im2col(x, read("kernel_size", size), window_options(read, step, margin, gap));
      },
      "The windows of x, as the columns of [channels * rows * columns, batch * height * width].",
      "x"_a, "kernel_size"_a, stride, padding, dilation);
  def(
      module, "unfold",
      [](const Tensor& x, const Dims& size, const Dims& gap, const Dims& margin, const Dims& step) {
        const SizeReader<2> read{"unfold"};
        return unfold(x, read("kernel_size", size), window_options(read, step, margin, gap));
      },
      "The windows of each image, as the columns of [batch, channels * rows * columns, windows].",
      "x"_a, "kernel_size"_a, dilation, padding, stride);
  def(
      module, "fold",
      [](const Tensor& x, const Dims& image, const Dims& size, const Dims& gap, const Dims& margin,
         const Dims& step) {
        const SizeReader<2> read{"fold"};
        return fold(x, read("output_size", image), read("kernel_size", size),
                    window_options(read, step, margin, gap));
      },
      "The adjoint of `unfold`, which adds columns into images.", "x"_a, "output_size"_a,
      "kernel_size"_a, dilation, padding, stride);
}

/// As in PyTorch, an empty stride is the default one.
template <int N>
std::optional<SizeNd<N>> pool_stride(const SizeReader<N>& read, OptionalDims stride) {
  if (!stride || stride->empty()) return std::nullopt;
  return read("stride", *stride);
}

template <int N, auto function>
auto max_pool(const Tensor& x, const Dims& size, OptionalDims stride, const Dims& padding,
              const Dims& dilation, bool ceil_mode) {
  const auto read = SizeReader<N>::of_family("max_pool");
  return function(
      x, read("kernel_size", size),
      {pool_stride(read, stride), read("padding", padding), read("dilation", dilation), ceil_mode});
}

template <int N, auto function>
auto adaptive_max_pool(const Tensor& x, const OutputSize& size) {
  return function(x, SizeReader<N>::of_family("adaptive_max_pool")("output_size", size.sizes));
}

/// The overload without `return_indices` tells a type checker that the result is a tensor.
template <auto plain, auto indexed, class... Parameters, class... Extras>
void def_pool(nb::module_& module, const char* name, const char* indexed_name,
              Tensor (* /*signature*/)(Parameters...), const char* doc, const Extras&... extras) {
  const auto either = [](Parameters... given, bool return_indices) -> Pooled {
    if (return_indices) return indexed(given...);
    return plain(given...);
  };
  def(module, name, plain, doc, extras...);
  def(module, name, either, extras..., "return_indices"_a = false);
  def(module, indexed_name, indexed,
      "The maxima, and their int32 positions in x's flattened spatial axes.", extras...);
}

template <int N, auto plain, auto indexed>
void bind_max_pool(nb::module_& module, const char* name, const char* indexed_name) {
  constexpr auto values = max_pool<N, plain>;
  def_pool<values, max_pool<N, indexed>>(
      module, name, indexed_name, values,
      "The greatest element of each window. The stride is the window's size by default.", "x"_a,
      "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "dilation"_a = 1,
      "ceil_mode"_a = false);
}

template <int N, auto plain, auto indexed>
void bind_adaptive_max_pool(nb::module_& module, const char* name, const char* indexed_name) {
  constexpr auto values = adaptive_max_pool<N, plain>;
  def_pool<values, adaptive_max_pool<N, indexed>>(
      module, name, indexed_name, values,
      "A max pool to `output_size`, in which None keeps a size.", "x"_a, "output_size"_a);
}

template <int N, auto plain, auto adaptive>
void bind_avg_pools(nb::module_& module, const char* name, const char* adaptive_name) {
  def(
      module, name,
      [](const Tensor& x, const Dims& size, OptionalDims stride, const Dims& padding,
         bool ceil_mode, bool counts_padding, std::optional<int64_t> divisor) {
        const auto read = SizeReader<N>::of_family("avg_pool");
        return plain(x, read("kernel_size", size),
                     {pool_stride(read, stride), read("padding", padding), ceil_mode,
                      counts_padding, divisor});
      },
      "The mean of each window. The stride is the window's size by default.", "x"_a,
      "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = nb::none());
  def(
      module, adaptive_name,
      [](const Tensor& x, const OutputSize& size) {
        return adaptive(x,
                        SizeReader<N>::of_family("adaptive_avg_pool")("output_size", size.sizes));
      },
      "An average pool to `output_size`, in which None keeps a size.", "x"_a, "output_size"_a);
}

}  // namespace

void bind_convolution(nb::module_& module) {
  bind_convolutions<1, conv1d, conv_transpose1d>(module, "conv1d", "conv_transpose1d");
  bind_convolutions<2, conv2d, conv_transpose2d>(module, "conv2d", "conv_transpose2d");
  bind_convolutions<3, conv3d, conv_transpose3d>(module, "conv3d", "conv_transpose3d");
  bind_max_pool<1, max_pool1d, max_pool1d_with_indices>(module, "max_pool1d",
                                                        "max_pool1d_with_indices");
  bind_max_pool<2, max_pool2d, max_pool2d_with_indices>(module, "max_pool2d",
                                                        "max_pool2d_with_indices");
  bind_max_pool<3, max_pool3d, max_pool3d_with_indices>(module, "max_pool3d",
                                                        "max_pool3d_with_indices");
  bind_adaptive_max_pool<1, adaptive_max_pool1d, adaptive_max_pool1d_with_indices>(
      module, "adaptive_max_pool1d", "adaptive_max_pool1d_with_indices");
  bind_adaptive_max_pool<2, adaptive_max_pool2d, adaptive_max_pool2d_with_indices>(
      module, "adaptive_max_pool2d", "adaptive_max_pool2d_with_indices");
  bind_adaptive_max_pool<3, adaptive_max_pool3d, adaptive_max_pool3d_with_indices>(
      module, "adaptive_max_pool3d", "adaptive_max_pool3d_with_indices");
  bind_avg_pools<1, avg_pool1d, adaptive_avg_pool1d>(module, "avg_pool1d", "adaptive_avg_pool1d");
  bind_avg_pools<2, avg_pool2d, adaptive_avg_pool2d>(module, "avg_pool2d", "adaptive_avg_pool2d");
  bind_avg_pools<3, avg_pool3d, adaptive_avg_pool3d>(module, "avg_pool3d", "adaptive_avg_pool3d");
  def(module, "global_avg_pool2d", &global_avg_pool2d,
      "The mean of each channel of each image: [batch, channels].", "x"_a);
  bind_columns(module);
  for (const auto& [name, function] :
       {std::pair("dropout1d", &dropout1d), {"dropout2d", &dropout2d}, {"dropout3d", &dropout3d}}) {
    def(module, name, function, "`dropout` of whole channels.", "x"_a, "p"_a = 0.5,
        "training"_a = true);
  }
}

}  // namespace tenslet::python
