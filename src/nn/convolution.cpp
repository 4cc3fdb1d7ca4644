#include <array>
#include <cmath>
#include <tuple>
#include <vector>

#include <tenslet/convolution_layers.hpp>

#include "base/shape.hpp"
#include "nn/initial.hpp"
#include "ops/windows.hpp"

namespace tenslet::nn {
namespace {

template <int N>
constexpr std::string_view conv_name = std::array{"Conv1d", "Conv2d", "Conv3d"}[N - 1];
template <int N>
constexpr std::string_view transposed_name =
    std::array{"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"}[N - 1];

template <int N, class Options>
ops::Sliding window_in(const Options& options) {
  return ops::sliding_of<N>(options.size, options.stride, options.padding, options.dilation);
}

template <int N, class Options>
const Options& checked(std::string_view module, const Options& options) {
  require_positive(module, "in", options.in);
  require_positive(module, "out", options.out);
  require_positive(module, "groups", options.groups);
  require(options.in % options.groups == 0 && options.out % options.groups == 0,
          "{}: groups must divide in and out, but {} does not divide both {} and {}", module,
          options.groups, options.in, options.out);
  ops::require_window(module, window_in<N>(options));
  if constexpr (requires { options.same_padding; }) {
    if (options.same_padding) ops::same_padding(module, window_in<N>(options));
  }
  return options;
}

template <int N, class Options>
void change(std::string_view module, const Watched<Options>& watched, const Options& options) {
  const Options now = watched.get();
  require_same(module, "in", now.in, options.in);
  require_same(module, "out", now.out, options.out);
  require_same(module, "size", now.size, options.size);
  require_same(module, "groups", now.groups, options.groups);
  require_same(module, "bias", now.bias, options.bias);
  watched.set(checked<N>(module, options));
}

/// Adds a weight [outer, inner, size...], with `inner` innermost in memory, and perhaps a bias.
template <class Options>
void add_filters(Module& module, std::int64_t outer, std::int64_t inner, const Options& options,
                 const Init& init) {
  Shape stored = ops::per_axis(options.size);
  stored.push_back(inner);
  const double bound = 1 / std::sqrt(static_cast<double>(element_count(stored)));
  stored.insert(0, outer);
  module.add_parameter("weight", movedim(initial_uniform(stored, bound, init), -1, 1).detach());
  if (options.bias) module.add_parameter("bias", initial_uniform({options.out}, bound, init));
}

/// For `pad`, which starts at the last axis.
std::vector<std::int64_t> amounts_of(const ops::Sliding& sliding, bool is_same) {
  std::vector<std::int64_t> amounts;
  for (int axis = sliding.axes() - 1; axis >= 0; --axis) {
    const std::int64_t total = is_same ? sliding.reach(axis) - 1 : 2 * sliding.padding[axis];
    amounts.insert(amounts.end(), {total / 2, total - total / 2});
  }
  return amounts;
}

template <int N>
Tensor run_transposed(const ConvTransposeNd<N>& layer, const Tensor& x, SizeNd<N> output_padding) {
  const auto now = layer.options();
  constexpr auto function =
      std::get<N - 1>(std::tuple(&conv_transpose1d, &conv_transpose2d, &conv_transpose3d));
  return function(x, layer.weight(), layer.bias(),
                  {now.stride, now.padding, output_padding, now.groups, now.dilation});
}

}  // namespace

template <int N>
ConvNd<N>::ConvNd(const Options& options, const Init& init)
    : options_(checked<N>(conv_name<N>, options)) {
  add_filters(*this, options.out, options.in / options.groups, options, init);
}

template <int N>
void ConvNd<N>::set_options(const Options& options) const {
  change<N>(conv_name<N>, options_, options);
}

template <int N>
Tensor ConvNd<N>::operator()(const Tensor& x) const {
  constexpr auto function = std::get<N - 1>(std::tuple(&conv1d, &conv2d, &conv3d));
  const Options now = options();
  if (now.padding_mode == PadMode::constant) {
    return function(x, weight(), bias(),
                    {now.stride, now.padding, now.dilation, now.groups, {}, now.same_padding});
  }
  ops::require_image(conv_name<N>, x, N);
  const Tensor padded = pad(x, amounts_of(window_in<N>(now), now.same_padding), {now.padding_mode});
  return function(padded, weight(), bias(), {now.stride, 0, now.dilation, now.groups});
}

template <int N>
ConvTransposeNd<N>::ConvTransposeNd(const Options& options, const Init& init)
    : options_(checked<N>(transposed_name<N>, options)) {
  add_filters(*this, options.in, options.out / options.groups, options, init);
}

template <int N>
void ConvTransposeNd<N>::set_options(const Options& options) const {
  change<N>(transposed_name<N>, options_, options);
}

template <int N>
Tensor ConvTransposeNd<N>::operator()(const Tensor& x) const {
  return run_transposed(*this, x, options().output_padding);
}

template <int N>
Tensor ConvTransposeNd<N>::to_size(const Tensor& x, const Shape& output_size) const {
  ops::require_image(transposed_name<N>, x, N);
  require(output_size.size() == N || output_size.size() == x.rank(),
          "{}: output_size must have {} or {} numbers, but is {}", transposed_name<N>, N, x.rank(),
          output_size);
  const ops::Sliding sliding = window_in<N>(options());
  std::array<std::int64_t, N> extra{};
  for (int axis = 0; axis < N; ++axis) {
    const std::int64_t least = sliding.span(axis, x.size(axis - N));
    const std::int64_t most = least + sliding.stride[axis] - 1;
    const std::int64_t wanted = output_size[axis - N];
    require(wanted >= least && wanted <= most,
            "{}: an axis of {} can become from {} to {}, but output_size has {}",
            transposed_name<N>, x.size(axis - N), least, most, wanted);
    extra.at(axis) = wanted - least;
  }
  return run_transposed(*this, x, std::make_from_tuple<SizeNd<N>>(extra));
}

template class ConvNd<1>;
template class ConvNd<2>;
template class ConvNd<3>;
template class ConvTransposeNd<1>;
template class ConvTransposeNd<2>;
template class ConvTransposeNd<3>;

}  // namespace tenslet::nn
