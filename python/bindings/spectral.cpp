// The operations of spectral.hpp.
#include "default_dtype.hpp"
#include "operations.hpp"

namespace tenslet::python {
namespace {

Tensor transform(const Tensor& x, std::int64_t n_fft, std::optional<std::int64_t> hop_length,
                 std::optional<std::int64_t> win_length, const std::optional<Tensor>& window,
                 bool center, PadMode pad_mode, bool normalized, std::optional<bool> onesided,
                 bool return_complex) {
  if (return_complex) {
    throw UnsupportedError(
        "stft: there is no complex dtype, so leave out return_complex; the last axis then has the "
        "real and the imaginary part");
  }
  return stft(
      x, n_fft,
      {hop_length, win_length, window, center, pad_mode, normalized, onesided.value_or(true)});
}

}  // namespace

void bind_spectral(nb::module_& module, nb::class_<Tensor>& tensor) {
  def(
      module, "hann_window",
      [](std::int64_t length, bool periodic, DTypeOr<float32> dtype, Device device) {
        return hann_window(length, periodic, dtype, device);
      },
      "The Hann window. It is symmetric unless `periodic`.", "length"_a, "periodic"_a = true,
      "dtype"_a = nb::none(), "device"_a = nb::none());
  Operations{module, tensor}.both(
      "stft", &transform,
      "The short-time Fourier transform of x [..., samples], as [..., bins, frames, 2].\n\n"
      "The last axis has the real and the imaginary part, as torch.view_as_real gives them.",
      "n_fft"_a, "hop_length"_a = nb::none(), "win_length"_a = nb::none(), "window"_a = nb::none(),
      "center"_a = true, "pad_mode"_a = "reflect", "normalized"_a = false,
      "onesided"_a = nb::none(), "return_complex"_a = false);
}

}  // namespace tenslet::python
