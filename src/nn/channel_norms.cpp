// The layers of batch norm, instance norm and group norm.
#include <array>

#include <tenslet/convolution_layers.hpp>

#include "nn/initial.hpp"
#include "ops/batch_norm.hpp"
#include "ops/windows.hpp"

namespace tenslet::nn {
namespace {

template <NormOver over, int N>
constexpr std::string_view name_of =
    over == NormOver::batch
        ? std::array{"BatchNorm1d", "BatchNorm2d", "BatchNorm3d"}[N - 1]
        : std::array{"InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"}[N - 1];

template <class Options>
const Options& checked(std::string_view module, const Options& options) {
  require_positive(module, "channels", options.channels);
  require_eps(module, options.eps);
  const float momentum = options.momentum.value_or(0);
  require(momentum >= 0 && momentum <= 1, "{}: momentum must be in [0, 1], but is {}", module,
          momentum);
  return options;
}

const GroupNorm::Options& checked(const GroupNorm::Options& options) {
  require_positive("GroupNorm", "groups", options.groups);
  require_positive("GroupNorm", "channels", options.channels);
  require(options.channels % options.groups == 0,
          "GroupNorm: groups must divide channels, but they are {} and {}", options.groups,
          options.channels);
  require_eps("GroupNorm", options.eps);
  return options;
}

void add_affine(Module& module, std::int64_t channels, const Init& init) {
  module.add_parameter("weight", initial_constant({channels}, 1, init));
  module.add_parameter("bias", initial_constant({channels}, 0, init));
}

void add_running_statistics(Module& module, std::int64_t channels, const Init& init) {
  const Init wide{.device = init.device, .fill = init.fill, .allocate = init.allocate};
  module.add_buffer("running_mean", initial_constant({channels}, 0, wide));
  module.add_buffer("running_var", initial_constant({channels}, 1, wide));
  module.add_buffer("num_batches_tracked", needs_filling(init) ? zeros({}, int32, init.device)
                                                               : empty({}, int32, init.device));
}

}  // namespace

template <NormOver over, int N>
ChannelNorm<over, N>::ChannelNorm(const Options& options, const Init& init)
    : options_(checked(name_of<over, N>, options)) {
  if (options.affine) add_affine(*this, options.channels, init);
  if (options.track_running_stats) add_running_statistics(*this, options.channels, init);
}

template <NormOver over, int N>
void ChannelNorm<over, N>::set_options(const Options& options) const {
  constexpr std::string_view name = name_of<over, N>;
  const Options now = options_.get();
  require_same(name, "channels", now.channels, options.channels);
  require_same(name, "affine", now.affine, options.affine);
  require_same(name, "track_running_stats", now.track_running_stats, options.track_running_stats);
  options_.set(checked(name, options));
}

template <NormOver over, int N>
Tensor ChannelNorm<over, N>::operator()(const Tensor& x) const {
  constexpr std::string_view name = name_of<over, N>;
  const Options now = options();
  const std::optional<Tensor>& mean = running_mean_.get();
  const std::optional<Tensor>& variance = running_var_.get();
  const bool uses_own = is_training() || (!mean && !variance);
  if constexpr (over == NormOver::instance) {
    return ops::with_batch(name, x, N, [&](const Tensor& batch) {
      return instance_norm(batch, mean, variance, weight_.get(), bias_.get(),
                           {uses_own, now.momentum.value_or(0), now.eps});
    });
  } else {
    require(x.rank() == N + 2 || (N == 1 && x.rank() == 2),
            "{}: expected x [batch, channels, {}], but got {}", name, ops::axis_names(N),
            x.shape());
    std::optional<ops::BatchCount> count;
    if (const std::optional<Tensor>& batches = batches_.get()) count = {*batches, !now.momentum};
    return ops::counted_batch_norm(x, mean, variance, weight_.get(), bias_.get(),
                                   {uses_own, now.momentum.value_or(1), now.eps}, count);
  }
}

template class ChannelNorm<NormOver::batch, 1>;
template class ChannelNorm<NormOver::batch, 2>;
template class ChannelNorm<NormOver::batch, 3>;
template class ChannelNorm<NormOver::instance, 1>;
template class ChannelNorm<NormOver::instance, 2>;
template class ChannelNorm<NormOver::instance, 3>;

GroupNorm::GroupNorm(const Options& options, const Init& init) : options_(checked(options)) {
  if (options.affine) add_affine(*this, options.channels, init);
}

void GroupNorm::set_options(const Options& options) const {
  const Options now = options_.get();
  require_same("GroupNorm", "channels", now.channels, options.channels);
  require_same("GroupNorm", "affine", now.affine, options.affine);
  options_.set(checked(options));
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  const Options now = options();
  return group_norm(x, now.groups, weight(), bias(), now.eps);
}

}  // namespace tenslet::nn
