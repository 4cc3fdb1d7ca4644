// Resizing and warping of images, and the transforms and windows of signals.
#include <algorithm>
#include <cmath>
#include <numbers>

#include <tenslet/indexing.hpp>
#include <tenslet/resampling.hpp>
#include <tenslet/shaping.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

/// The host makes a table of this many entries at most: a resized axis, or a matrix of waves.
constexpr std::int64_t max_table_entries = std::int64_t{1} << 26;

void require_small(double entries) {
  if (!(entries <= max_table_entries)) {
    fail<UnsupportedError>("it needs a table of more than {} entries", max_table_entries);
  }
}

/// How Resize changes one axis.
struct Stretch {
  std::int64_t from = 0;
  std::int64_t to = 0;
  /// The scale is their quotient. Kept apart, whole sizes give exact coordinates.
  double numerator = 1;
  double denominator = 1;
  double roi_start = 0;
  double roi_end = 1;

  double scale() const { return numerator / denominator; }

  /// Where in the input the output's element lies.
  double source(std::string_view mode, std::int64_t position) const {
    const auto at = static_cast<double>(position);
    const auto size = static_cast<double>(from);
    const double length = size * numerator / denominator;
    const double centred = (at + 0.5) * denominator / numerator;
    if (mode == "asymmetric") return at * denominator / numerator;
    const auto steps = static_cast<double>(to - 1);
    if (mode == "align_corners") return to == 1 ? 0 : at * (size - 1) / steps;
    if (mode == "tf_half_pixel_for_nn") return centred;
    if (mode == "tf_crop_and_resize") {
      const double share = to == 1 ? 0.5 : at / steps;
      return (roi_start + share * (roi_end - roi_start)) * (size - 1);
    }
    if (mode == "half_pixel_symmetric") {
      return size / 2 * (1 - static_cast<double>(to) / length) + centred - 0.5;
    }
    return mode == "pytorch_half_pixel" && to == 1 ? 0 : centred - 0.5;
  }
};

double nearest(std::string_view mode, double x) {
  if (mode == "floor") return std::floor(x);
  if (mode == "ceil") return std::ceil(x);
  return mode == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5);
}

/// Keys' cubic filter.
double cubic(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((distance - 5) * distance + 8) * distance * a - 4 * a : 0;
}

/// A weighted sum of the slices that the filter's taps reach.
Tensor resize_axis(const Call& call, const Tensor& x, int axis, const Stretch& stretch) {
  const std::string_view mode = call.text("mode", "nearest");
  const std::string_view coordinates = call.text("coordinate_transformation_mode", "half_pixel");
  const std::string_view rounding = call.text("nearest_mode");
  const bool excludes_outside = call.flag("exclude_outside");
  const double a = call.real("cubic_coeff_a", -0.75);
  const double shrink = call.flag("antialias") ? std::min(stretch.scale(), 1.0) : 1;
  const double radius = std::ceil((mode == "cubic" ? 2 : 1) / shrink);
  require_small(2 * radius * static_cast<double>(stretch.to));
  const std::int64_t taps = mode == "nearest" ? 1 : 2 * static_cast<std::int64_t>(radius);
  const auto last = static_cast<double>(stretch.from - 1);

  std::vector<std::int32_t> indices;
  std::vector<float> weights;
  std::vector<bool> is_outside;
  for (std::int64_t position = 0; position < stretch.to; ++position) {
    const double source = stretch.source(coordinates, position);
    expect(std::isfinite(source), "a finite region of interest");
    is_outside.push_back(source < 0 || source > last);
    const double first = taps == 1 ? nearest(rounding, source) : std::floor(source) - radius + 1;
    double total = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const double at = first + static_cast<double>(tap);
      const double distance = std::abs(at - source) * shrink;
      double weight = mode == "cubic" ? cubic(distance, a) : std::max(1 - distance, 0.0);
      if (excludes_outside && (at < 0 || at > last)) weight = 0;
      indices.push_back(static_cast<std::int32_t>(std::clamp(at, 0.0, last)));
      weights.push_back(static_cast<float>(weight));
      total += weight;
    }
    for (float& weight : std::span(weights).last(taps)) weight = static_cast<float>(weight / total);
  }

  const Tensor sources = tensor(indices, Shape{stretch.to, taps}, x.device());
  const Tensor shares = tensor(weights, Shape{stretch.to, taps}, x.device());
  Tensor y;
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    Tensor term = index_select(x, axis, sources.select(1, tap));
    if (taps > 1) term = term * along(shares.select(1, tap), axis, x.rank());
    y = tap == 0 ? term : y + term;
  }
  if (coordinates != "tf_crop_and_resize") return y;
  return where(along(tensor(is_outside, {}, x.device()), axis, x.rank()),
               call.real("extrapolation_value", 0), y);
}

Tensor resize(const Call& call) {
  const Tensor x = call[0];
  const std::vector<double> roi = call.reals(1);
  const std::vector<double> sizes = call.reals(3);
  const std::vector<double> scales = sizes.empty() ? call.reals(2) : sizes;
  const Dims axes = call.has("axes") ? Dims(call.ints("axes")) : axes_from(0, x.rank());
  expect(std::ssize(scales) == axes.size(), "a scale or a size for each axis");
  const bool crops = call.text("coordinate_transformation_mode") == "tf_crop_and_resize";

  std::vector<Stretch> stretches;
  for (int at = 0; at < axes.size(); ++at) {
    const std::int64_t from = x.size(checked_axis(axes[at], x.rank()));
    expect(scales[at] > 0 && from > 0, "positive scales and sizes");
    stretches.push_back({.from = from,
                         .numerator = scales[at],
                         .denominator = sizes.empty() ? 1 : static_cast<double>(from),
                         .roi_start = crops ? roi.at(at) : 0,
                         .roi_end = crops ? roi.at(at + axes.size()) : 1});
  }
  const std::string_view policy = call.text("keep_aspect_ratio_policy", "stretch");
  if (policy != "stretch" && !sizes.empty()) {
    const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
    for (Stretch& stretch : stretches) {
      stretch.numerator = (policy == "not_larger" ? least : most).numerator;
      stretch.denominator = (policy == "not_larger" ? least : most).denominator;
    }
  }

  Tensor y = x;
  for (int at = 0; at < axes.size(); ++at) {
    Stretch& stretch = stretches[at];
    const double length = static_cast<double>(stretch.from) * stretch.scale();
    require_small(length);
    // A scale is a float32, and so is the product that is rounded down.
    stretch.to = sizes.empty() ? static_cast<std::int64_t>(static_cast<float>(length))
                               : std::llround(length);
    if (stretch.scale() == 1 && !crops) continue;
    y = resize_axis(call, y, checked_axis(axes[at], x.rank()), stretch);
  }
  return (is_float(x.dtype()) || y.dtype() == x.dtype() ? y : round(y)).to(x.dtype());
}

Tensor sample_grid(const Call& call) {
  GridSampleOptions options{.align_corners = call.flag("align_corners")};
  if (call.text("mode") == "nearest") options.mode = GridSampleMode::nearest;
  if (call.text("mode").ends_with("cubic")) options.mode = GridSampleMode::bicubic;
  if (call.text("padding_mode") == "border") options.padding_mode = GridSamplePadding::border;
  if (call.text("padding_mode") == "reflection")
    options.padding_mode = GridSamplePadding::reflection;
  return grid_sample(call[0], call[1], options);
}

/// x by a float64 matrix. A transform's terms cancel, so their leading 8 bits, whose products
/// float32 sums with next to no rounding, are multiplied apart from the rest.
Tensor compensated_product(const Tensor& x, const std::vector<double>& matrix, const Shape& shape) {
  std::vector<float> leading;
  std::vector<float> rest;
  for (const double value : matrix) {
    leading.push_back(static_cast<float>(std::round(value * 128) / 128));
    rest.push_back(static_cast<float>(value - leading.back()));
  }
  const Tensor waves = tensor(leading, shape, x.device());
  const Tensor head = x.to(bfloat16).to(float32);
  const Tensor small = matmul(x - head, waves, Precision::exact) +
                       matmul(x, tensor(rest, shape, x.device()), Precision::exact);
  return matmul(head, waves, Precision::exact) + small;
}

/// The first `bins` bins of the Fourier transform of x [..., samples, 1 or 2], as [..., bins, 2].
Tensor fourier(const Tensor& x, std::int64_t length, std::int64_t bins, bool is_inverse) {
  expect(length > 0 && (x.size(-1) == 1 || x.size(-1) == 2), "a real or complex signal");
  const std::int64_t samples = std::min(x.size(-2), length);
  require_small(4.0 * static_cast<double>(samples) * static_cast<double>(bins));
  const double turn = (is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);

  std::vector<double> waves;
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    for (std::int64_t part = 0; part < x.size(-1); ++part) {
      for (std::int64_t bin = 0; bin < bins; ++bin) {
        const std::int64_t phase = sample * bin % length;
        const double angle = turn * static_cast<double>(phase);
        const double cosine = std::cos(angle);
        const double sine = std::sin(angle);
        waves.insert(waves.end(), {part == 0 ? cosine : -sine, part == 0 ? sine : cosine});
      }
    }
  }

  const Tensor y = compensated_product(flatten(x.slice(-2, 0, samples), -2).to(float32), waves,
                                       {samples * x.size(-1), 2 * bins});
  return unflatten(is_inverse ? y / length : y, -1, {bins, 2}).to(x.dtype());
}

/// The real signal [..., length, 1] whose spectrum starts with these bins.
Tensor inverse_real_fourier(const Tensor& spectrum, std::int64_t length) {
  expect(length > 0, "a positive length");
  const Tensor x = spectrum.slice(-2, 0, length / 2 + 1);
  const Tensor bins = arange(x.size(-2), int64, x.device()).unsqueeze(1);
  // Each bin but the first and the middle one also stands for its conjugate.
  const Tensor doubled = where((bins == 0) | (2 * bins == length), x, 2 * x);
  return fourier(doubled, length, length, true).slice(-1, 0, 1);
}

Tensor dft(const Call& call) {
  const std::int64_t given =
      call.has(2) ? call.integer(2) : call.integer("axis", call.opset() < 20 ? 1 : -2);
  const int axis = checked_axis(given, call[0].rank());
  const Tensor x = movedim(call[0], axis, -2);
  if (call.flag("onesided") && call.flag("inverse")) {
    const std::int64_t samples = call.has(1) ? call.integer(1) : 2 * (x.size(-2) - 1);
    return movedim(inverse_real_fourier(x, samples), -2, axis);
  }
  const std::int64_t length = call.has(1) ? call.integer(1) : x.size(-2);
  const std::int64_t bins = call.flag("onesided") ? length / 2 + 1 : length;
  return movedim(fourier(x, length, bins, call.flag("inverse")), -2, axis);
}

Tensor short_time_fourier(const Call& call) {
  const Tensor signal = call[0].rank() == 2 ? call[0].unsqueeze(2) : call[0];
  const std::int64_t length = call.has(3) ? call.integer(3) : call[2].numel();
  Tensor frames = unfold(signal, 1, length, call.integer(1));
  if (call.has(2)) frames = frames * call[2];
  return fourier(frames.transpose(-1, -2), length,
                 call.flag("onesided", true) ? length / 2 + 1 : length, false);
}

/// a - b cos(t) + c cos(2t).
Tensor cosine_window(const Call& call, double a, double b, double c) {
  const std::int64_t size = call.integer(0);
  const double period = static_cast<double>(size) - (call.flag("periodic", true) ? 0 : 1);
  require_small(period);
  std::vector<double> values;
  for (std::int64_t at = 0; at < size; ++at) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(at) / period;
    values.push_back(a - b * std::cos(angle) + c * std::cos(2 * angle));
  }
  return tensor(values, {}, call.device()).to(call.dtype("output_datatype", float32));
}

Tensor hamming_window(const Call& call) {
  const double alpha = call.opset() < 29 ? 25.0 / 46 : 0.54;
  return cosine_window(call, call.real("alpha", alpha), call.real("beta", 1 - alpha), 0);
}

}  // namespace

Operators resampling_operators() {
  using C = const Call&;
  constexpr Kind moves = Kind::movement;
  return {
      {"AffineGrid", "dh", "align_corners",
       [](C call) { return affine_grid(call[0], call.ints(1), call.flag("align_corners")); }},
      {"GridSample", "dd",
       "align_corners mode=linear|bilinear|nearest|cubic|bicubic "
       "padding_mode=zeros|border|reflection",
       sample_grid},
      {"Resize", "dhhh",
       "antialias axes coordinate_transformation_mode=half_pixel|half_pixel_symmetric|"
       "pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
       "cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
       resize, Kind::arithmetic, 11},
      {"DFT", "dhh", "axis inverse onesided", dft},
      {"STFT", "dhsh", "onesided", short_time_fourier},
      {"BlackmanWindow", "h", "output_datatype periodic",
       [](C call) { return cosine_window(call, 0.42, 0.5, 0.08); }, moves},
      {"HammingWindow", "h", "alpha beta output_datatype periodic", hamming_window, moves},
      {"HannWindow", "h", "output_datatype periodic",
       [](C call) { return cosine_window(call, 0.5, 0.5, 0); }, moves},
  };
}

}  // namespace tenslet::onnx
