// The short-time Fourier transform is a product with a matrix of windowed waves. At 400 taps that
// is a thirtieth of the smallest encoder's work, and needs no FFT kernel.
#include <algorithm>
#include <cmath>
#include <numbers>

#include <tenslet/indexing.hpp>
#include <tenslet/models/whisper.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

constexpr std::int64_t taps = 400;
constexpr std::int64_t bins = taps / 2 + 1;
/// A cosine and a sine for each bin, and then zeros, so that rows are whole 16-byte loads.
constexpr std::int64_t parts = (2 * bins + 3) / 4 * 4;
constexpr std::int64_t max_bands = 1024;

std::vector<float> windowed_waves() {
  const auto angle = [](std::int64_t steps) {
    return 2 * std::numbers::pi * static_cast<double>(steps % taps) / taps;
  };
  std::vector<float> waves(taps * parts);
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    const double hann = (1 - std::cos(angle(tap))) / 2;
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      waves[tap * parts + bin] = static_cast<float>(hann * std::cos(angle(tap * bin)));
      waves[tap * parts + bins + bin] = static_cast<float>(hann * std::sin(angle(tap * bin)));
    }
  }
  return waves;
}

/// Slaney's scale is linear up to 15 mels at 1 kHz, and then takes 27 mels to a factor of 6.4.
/// `share` is of the way in mels from zero to half the sample rate.
double hertz_at(double share) {
  constexpr double knee_hertz = 1000;
  constexpr double knee_mels = 15;
  const double growth = std::log(6.4) / 27;
  const double mels =
      share * (knee_mels + std::log(LogMel::sample_rate / 2.0 / knee_hertz) / growth);
  return knee_hertz * (mels < knee_mels ? mels / knee_mels : std::exp(growth * (mels - knee_mels)));
}

/// Triangles of equal area. A bin's weight stands twice, so that the product also adds the squares
/// of its cosine and its sine.
std::vector<float> mel_filters(std::int64_t bands) {
  const auto corner = [&](std::int64_t at) {
    return hertz_at(static_cast<double>(at) / static_cast<double>(bands + 1));
  };
  std::vector<float> filters(parts * bands);
  for (std::int64_t band = 0; band < bands; ++band) {
    const double low = corner(band);
    const double peak = corner(band + 1);
    const double high = corner(band + 2);
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      const double hertz = static_cast<double>(bin * LogMel::sample_rate) / taps;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      const auto weight = static_cast<float>(std::max(height, 0.0) * 2 / (high - low));
      filters[bin * bands + band] = weight;
      filters[(bins + bin) * bands + band] = weight;
    }
  }
  return filters;
}

/// [batch, count] gives [batch, frames, taps], each centred on its hop and mirrored at the ends.
Tensor frames_of(const Tensor& clips) {
  const std::int64_t frames = clips.size(1) / LogMel::hop;
  const std::int64_t last = clips.size(1) - 1;
  const Tensor centres = arange(frames, int32, clips.device()).unsqueeze(1) * LogMel::hop;
  const Tensor places = centres + (arange(taps, int32, clips.device()) - taps / 2);
  const Tensor mirrored = last - abs(last - abs(places));
  return index_select(clips, 1, mirrored.reshape({-1})).reshape({clips.size(0), frames, taps});
}

}  // namespace

LogMel::LogMel(std::int64_t bands, Device device) {
  if (bands < 1 || bands > max_bands) {
    fail<ArgumentError>("LogMel: expected 1 to {} bands, but got {}", max_bands, bands);
  }
  waves_ = tensor(windowed_waves(), Shape{taps, parts}, device);
  filters_ = tensor(mel_filters(bands), Shape{parts, bands}, device);
}

Tensor LogMel::operator()(const Tensor& samples) const {
  if (samples.rank() < 1 || samples.rank() > 2 || samples.size(-1) < taps ||
      samples.size(-1) > INT32_MAX - taps || !is_float(samples.dtype())) {
    fail<ArgumentError>(
        "LogMel: expected float samples [count] or [batch, count], from {} to 2^31 of them, but "
        "got {} {}",
        taps, to_string(samples.dtype()), to_string(samples.shape()));
  }
  if (samples.rank() == 1) return (*this)(samples.unsqueeze(0)).select(0, 0);

  // The floor lies four digits of amplitude under the peak, which TF32 would drown in noise.
  const SettingsScope exact(Precision::exact);
  const Tensor spectrum = matmul(frames_of(samples.to(float32)), waves_);
  const Tensor power = matmul(spectrum * spectrum, filters_);
  const Tensor bels = log(maximum(power, 1e-10)) * std::numbers::log10e;
  const Tensor floored = maximum(bels, max(bels, {1, 2}, true) - 8);
  // Bands stay innermost in memory, as the first convolution wants them.
  return ((floored + 4) / 4).transpose(1, 2);
}

}  // namespace tenslet::models
