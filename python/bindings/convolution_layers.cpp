// The layers of convolutions, with PyTorch's arguments in PyTorch's order.
#include <array>

#include "layers.hpp"
#include "sizes.hpp"

namespace tenslet::python {

/// PadMode, with the names that a convolution has for it.
enum class PaddingMode : std::uint8_t { zeros, reflect, replicate, circular };
template <>
inline constexpr char words<PaddingMode>[] = "'zeros', 'reflect', 'replicate', 'circular'";

namespace {

using std::int64_t;

template <class Layer>
void def_common(nb::class_<Layer, nn::Module>& bound) {
  def_bias(bound);
  def_fixed(bound, "in_channels", &Layer::Options::in);
  def_fixed(bound, "out_channels", &Layer::Options::out);
  def_fixed(bound, "kernel_size", &Layer::Options::size);
  def_fixed(bound, "groups", &Layer::Options::groups);
  def_option(bound, "stride", &Layer::Options::stride);
  def_option(bound, "dilation", &Layer::Options::dilation);
}

template <int N>
void def_padding(nb::class_<nn::ConvNd<N>, nn::Module>& bound) {
  using Layer = nn::ConvNd<N>;
  bound.def_prop_rw(
      "padding",
      [](const Layer& self) -> std::variant<decltype(shown(self.options().padding)), std::string> {
        if (self.options().same_padding) return std::string("same");
        return shown(self.options().padding);
      },
      [](const Layer& self, Given<ConvPadding> given) {
        const ConvPadding padding = take<ConvPadding>(given);
        auto options = self.options();
        options.padding = SizeReader<N>::of_family("Conv")("padding", padding.amounts);
        options.same_padding = padding.is_same;
        self.set_options(options);
      });
  bound.def_prop_rw(
      "padding_mode",
      [](const Layer& self) {
        constexpr std::array names{"zeros", "reflect", "replicate", "circular"};
        return names.at(static_cast<std::size_t>(self.options().padding_mode));
      },
      [](const Layer& self, Given<PaddingMode> given) {
        auto options = self.options();
        options.padding_mode = static_cast<PadMode>(take<PaddingMode>(given));
        self.set_options(options);
      });
}

template <int N>
void bind_layer(nb::module_& nn, const char* name) {
  auto bound = layer(
      nn, name, "Parameters: weight [out, in / groups, kernel_size...] and bias [out].",
      [](int64_t in, int64_t out, const Dims& size, const Dims& stride, const ConvPadding& padding,
         const Dims& dilation, int64_t groups, bool bias, PaddingMode mode, DTypeOr<float32> dtype,
         Device device) {
        const auto read = SizeReader<N>::of_family("Conv");
        return nn::ConvNd<N>({in, out, read("kernel_size", size), read("stride", stride),
                              read("padding", padding.amounts), read("dilation", dilation), groups,
                              bias, static_cast<PadMode>(mode), padding.is_same},
                             {dtype, device});
      },
      "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "bias"_a = true, "padding_mode"_a = "zeros");
  def_forward(bound);
  def_common(bound);
  def_padding<N>(bound);
}

template <int N>
void bind_transposed_layer(nb::module_& nn, const char* name) {
  using Layer = nn::ConvTransposeNd<N>;
  auto bound = layer(
      nn, name, "Parameters: weight [in, out / groups, kernel_size...] and bias [out].",
      [](int64_t in, int64_t out, const Dims& size, const Dims& stride, const Dims& padding,
         const Dims& output_padding, int64_t groups, bool bias, const Dims& dilation,
         PaddingMode mode, DTypeOr<float32> dtype, Device device) {
        const auto read = SizeReader<N>::of_family("ConvTranspose");
        if (mode != PaddingMode::zeros) {
          throw ArgumentError(read.operation + ": padding_mode must be 'zeros'");
        }
        return Layer(
            {in, out, read("kernel_size", size), read("stride", stride), read("padding", padding),
             read("output_padding", output_padding), groups, bias, read("dilation", dilation)},
            {dtype, device});
      },
      "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "bias"_a = true, "dilation"_a = 1,
      "padding_mode"_a = "zeros");
  def(
      bound, "forward",
      [](const Layer& self, const Tensor& x, const std::optional<Dims>& size) {
        return size ? self.to_size(x, *size) : self(x);
      },
      "x"_a, "output_size"_a = nb::none());
  def_common(bound);
  def_option(bound, "padding", &Layer::Options::padding);
  def_option(bound, "output_padding", &Layer::Options::output_padding);
}

}  // namespace

void bind_convolution_layers(nb::module_& nn) {
  bind_layer<1>(nn, "Conv1d");
  bind_layer<2>(nn, "Conv2d");
  bind_layer<3>(nn, "Conv3d");
  bind_transposed_layer<1>(nn, "ConvTranspose1d");
  bind_transposed_layer<2>(nn, "ConvTranspose2d");
  bind_transposed_layer<3>(nn, "ConvTranspose3d");
}

}  // namespace tenslet::python
