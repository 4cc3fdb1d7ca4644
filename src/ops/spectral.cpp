// The short-time Fourier transform is a product with a matrix of windowed waves. At the sizes that
// models of sound use, that is a small part of their work, and it needs no FFT kernel.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include <tenslet/spectral.hpp>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/elementary.hpp"

namespace tenslet {
namespace {

using namespace ops::elementary;
using ir::Op;
using ir::Type;
using ops::MapBuilder;
using ops::Term;

/// Its one-sided matrix takes 256 MiB.
constexpr std::int64_t max_n_fft = 8192;

/// [taps, 2 * bins]: cos and -sin of 2 pi * tap * bin / n_fft, times `scale`, from `first_tap` on.
Tensor waves_of(std::int64_t n_fft, std::int64_t first_tap, std::int64_t taps, std::int64_t bins,
                double scale, Device device) {
  Tensor waves = empty({taps, 2 * bins}, float32, device);
  MapBuilder map("stft");
  const Term place = position(map, Type::i32);
  const Term width = place.scalar(2 * bins);
  const Term tap = place / width + place.scalar(first_tap);
  const Term column = place % width;
  // The phase is folded in integers, of which n_fft make a right angle. So it is as precise for the
  // last tap as for the first, and a wave's zeros are exact.
  const Term right_angle = place.scalar(n_fft);
  const Term phase = (4 * tap * (column / 2) + column % 2 * right_angle) % (4 * right_angle);
  const Term folded = (abs(phase - 2 * right_angle) - right_angle).to(Type::f32);
  const Term angle = folded * folded.scalar(std::numbers::pi / 2 / static_cast<double>(n_fft));
  map.store((angle(Op::sin) * angle.scalar(scale)).value, waves);
  return waves;
}

/// [..., frames, taps]. They are joined from views one hop wide, since the gradient of windows that
/// overlap would take a pass for each tap.
Tensor frames_of(const Tensor& x, std::int64_t taps, std::int64_t hop) {
  const std::int64_t last_start = (x.size(-1) - taps) / hop * hop;
  std::vector<Tensor> parts;
  for (std::int64_t tap = 0; tap < taps; tap += hop) {
    const std::int64_t width = std::min(hop, taps - tap);
    parts.push_back(unfold(x.slice(-1, tap, tap + last_start + width), -1, width, hop));
  }
  return concat(parts, -1);
}

}  // namespace

Tensor hann_window(std::int64_t length, bool periodic, DType dtype, Device device) {
  require(length >= 0, "hann_window: the length must not be negative, but is {}", length);
  ops::require_float("hann_window", "the dtype", dtype);
  if (length <= 1) return ones({length}, dtype, device);
  Tensor window = empty({length}, dtype, device);
  const auto period = static_cast<double>(periodic ? length : length - 1);
  MapBuilder map("hann_window");
  const Term place = position(map, Type::f32);
  const Term from_end = minimum(place, place.scalar(period) - place);
  map.store(square((from_end * place.scalar(std::numbers::pi / period))(Op::sin)).value, window);
  return window;
}

Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options) {
  ops::require_float("stft", "x", x.dtype());
  const std::int64_t hop = options.hop_length.value_or(n_fft / 4);
  const std::int64_t taps = options.win_length.value_or(n_fft);
  require(hop > 0 && taps > 0 && taps <= n_fft,
          "stft: expected hop_length > 0 and 0 < win_length <= n_fft, but they are {}, {} and {}",
          hop, taps, n_fft);
  require<UnsupportedError>(n_fft <= max_n_fft, "stft: n_fft may be at most {}, but is {}",
                            max_n_fft, n_fft);
  const std::int64_t margin = options.center ? n_fft / 2 : 0;
  require(x.rank() > 0 && x.size(-1) + 2 * margin >= n_fft,
          "stft: expected x [..., samples] with at least one frame of {}, but got {}", n_fft,
          x.shape());
  require(options.pad_mode != PadMode::reflect || margin < x.size(-1),
          "stft: reflecting the ends needs more than {} samples, but x is {}", margin, x.shape());
  if (options.window) {
    ops::require_float("stft", "window", options.window->dtype());
    ops::require_same_device("stft", x, *options.window);
    require(options.window->shape() == Shape{taps},
            "stft: the window must be [{}], as win_length is, but is {}", taps,
            options.window->shape());
  }

  const std::int64_t first_tap = (n_fft - taps) / 2;
  const std::int64_t bins = options.onesided ? n_fft / 2 + 1 : n_fft;
  const double scale = options.normalized ? 1 / std::sqrt(static_cast<double>(n_fft)) : 1;
  Tensor waves = waves_of(n_fft, first_tap, taps, bins, scale, x.device());
  if (options.window) waves = waves * options.window->unsqueeze(1);

  Tensor samples = x.to(float32);
  samples = margin > 0 ? pad(samples, {margin, margin}, {.mode = options.pad_mode})
                       : samples.contiguous();
  samples = samples.slice(-1, first_tap, first_tap + samples.size(-1) - (n_fft - taps));
  // Quiet bins lie many digits under the loud ones, and TF32 would drown them.
  const Tensor spectrum = matmul(frames_of(samples, taps, hop), waves, Precision::exact);
  return unflatten(spectrum.to(x.dtype()), -1, {bins, 2}).transpose(-2, -3);
}

}  // namespace tenslet
