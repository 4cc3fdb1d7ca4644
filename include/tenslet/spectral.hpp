// The short-time Fourier transform. A bad argument throws ArgumentError.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/shaping.hpp>

namespace tenslet {

/// sin^2(pi * i / length) for each i below `length`, in a float dtype. Unless it is `periodic`, the
/// divisor is length - 1, which makes it symmetric. A length of one gives [1].
TENSLET_API Tensor hann_window(std::int64_t length, bool periodic = true, DType dtype = float32,
                               Device device = default_device());

struct StftOptions {
  /// From one frame to the next. It is n_fft / 4 by default.
  std::optional<std::int64_t> hop_length{};
  /// At most n_fft, which is the default. A shorter window lies in the middle of its frame.
  std::optional<std::int64_t> win_length{};
  /// Floats [win_length]. They are ones by default.
  std::optional<Tensor> window{};
  /// Whether x is padded by n_fft / 2 at each end, so that frames are centred on their hops.
  bool center = true;
  PadMode pad_mode = PadMode::reflect;
  /// Whether the result is divided by sqrt(n_fft).
  bool normalized = false;
  /// Whether there are only the first n_fft / 2 + 1 bins, which the others mirror.
  bool onesided = true;
};

/// The Fourier transforms of windowed frames of n_fft samples, for floats x [..., samples]. It
/// gives [..., bins, frames, 2] in x's dtype, whose last axis has the real and the imaginary part.
/// It is one exact float32 product with a matrix of waves, so an n_fft above 8192 throws
/// UnsupportedError. The window has a gradient too.
TENSLET_API Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options = {});

}  // namespace tenslet
