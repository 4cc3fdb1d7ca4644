#include "codecs/signal.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tenslet::media {
namespace {

/// How long a correlation lasts. It follows a change of source within a syllable or two.
constexpr double memory_seconds = 0.25;
/// A channel's sign changes only when its correlation is this far on the other side of zero, which
/// unrelated noise does not reach.
constexpr double decisive_correlation = 0.3;

/// Converts the samples' type or rate, and leaves the channels as they are.
Owned<SwrContext> make_converter(int channels, int format, int input_rate, int output_rate) {
  AVChannelLayout layout{.order = AV_CHANNEL_ORDER_UNSPEC, .nb_channels = channels};
  SwrContext* context = nullptr;
  check(swr_alloc_set_opts2(&context, &layout, AV_SAMPLE_FMT_FLTP, output_rate, &layout,
                            static_cast<AVSampleFormat>(format), input_rate, 0, nullptr));
  Owned<SwrContext> owned(context);
  check(swr_init(context));
  return owned;
}

}  // namespace

void Downmixer::Correlation::update(std::span<const float> own, std::span<const float> mix,
                                    double kept) {
  product *= kept;
  own_energy *= kept;
  mix_energy *= kept;
  for (std::size_t at = 0; at < own.size(); ++at) {
    product += double{own[at]} * mix[at];
    own_energy += double{own[at]} * own[at];
    mix_energy += double{mix[at]} * mix[at];
  }
  if (sign * product < -decisive_correlation * std::sqrt(own_energy * mix_energy)) sign = -sign;
}

void Downmixer::convert(const AVFrame& frame) {
  const int count = frame.ch_layout.nb_channels;
  if (frame.format != format_ || count != std::ssize(channels_)) {
    converter_ = make_converter(count, frame.format, frame.sample_rate, frame.sample_rate);
    format_ = frame.format;
    channels_.assign(count, {});
  }
  planes_.resize(channels_.size() * frame.nb_samples);
  std::vector<std::uint8_t*> planes(count);
  for (std::size_t channel = 0; channel < planes.size(); ++channel) {
    planes[channel] = reinterpret_cast<std::uint8_t*>(planes_.data() + channel * frame.nb_samples);
  }
  check(swr_convert(converter_.get(), planes.data(), frame.nb_samples,
                    const_cast<const std::uint8_t**>(frame.extended_data), frame.nb_samples));
}

std::span<const float> Downmixer::mix(const AVFrame& frame) {
  convert(frame);
  const std::span<float> sum = std::span(planes_).first(frame.nb_samples);
  const double kept = std::exp(-frame.nb_samples / (memory_seconds * frame.sample_rate));
  for (std::size_t channel = 1; channel < channels_.size(); ++channel) {
    const std::span<const float> own = std::span(planes_).subspan(channel * sum.size(), sum.size());
    channels_[channel].update(own, sum, kept);
    const float sign = channels_[channel].sign;
    for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += sign * own[at];
  }
  for (float& sample : sum) sample /= static_cast<float>(channels_.size());
  return sum;
}

void Resampler::push(std::span<const float> samples, int rate, std::vector<float>& output) {
  if (rate != input_rate_) {
    flush(output);
    context_ = make_converter(1, AV_SAMPLE_FMT_FLTP, rate, output_rate_);
    input_rate_ = rate;
  }
  convert(samples, output);
}

void Resampler::flush(std::vector<float>& output) {
  if (context_) convert({}, output);
}

void Resampler::convert(std::span<const float> samples, std::vector<float>& output) {
  const int count = static_cast<int>(samples.size());
  const int room = check(swr_get_out_samples(context_.get(), count));
  const std::size_t before = output.size();
  output.resize(before + room);
  auto* to = reinterpret_cast<std::uint8_t*>(output.data() + before);
  const auto* from = reinterpret_cast<const std::uint8_t*>(samples.data());
  const int made =
      check(swr_convert(context_.get(), &to, room, count > 0 ? &from : nullptr, count));
  output.resize(before + made);
}

}  // namespace tenslet::media
