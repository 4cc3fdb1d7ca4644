// Models are trained and scored on Pillow's pixels, so this follows its arithmetic: a pass for each
// axis, weights in fixed point, and bytes between the two passes.
#include "tasks/resize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

namespace tenslet::models {
namespace {

using Filter = ImageProcessor::Filter;

constexpr std::int64_t channels = 3;
/// A sum has 8 bits for its byte, and two for a filter's overshoot.
constexpr int fraction_bits = 22;
constexpr std::int32_t half = 1 << (fraction_bits - 1);
/// Narrowing several rows at once shares each weight, and keeps several sums under way.
constexpr std::int64_t rows_at_once = 4;

/// A pixel's three channels, and a lane that is of no account.
using Pixel = std::int32_t __attribute__((vector_size(16)));

double radius_of(Filter filter) {
  if (filter == Filter::bilinear) return 1;
  return filter == Filter::bicubic ? 2 : 3;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

double weight_at(Filter filter, double distance) {
  if (distance >= radius_of(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - distance;
  if (filter == Filter::lanczos) return sinc(distance) * sinc(distance / 3);
  // The Catmull-Rom spline.
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return -0.5 * (((distance - 5) * distance + 8) * distance - 4);
}

/// For each position of the result, the neighbours in the source that make it.
class Taps {
 public:
  Taps(std::int64_t length, const Cut& cut, Filter filter) {
    const double scale = static_cast<double>(length) / static_cast<double>(cut.resized);
    // Shrinking widens the filter, which is what keeps it from aliasing.
    const double spread = std::max(scale, 1.0);
    const double radius = radius_of(filter) * spread;
    const auto nearest_edge = [&](double place) {
      return std::clamp<std::int64_t>(std::llround(place), 0, length);
    };
    std::vector<double> exact;
    for (std::int64_t position = cut.first; position < cut.first + cut.count; ++position) {
      const double centre = (static_cast<double>(position) + 0.5) * scale;
      const std::int64_t end = nearest_edge(centre + radius);
      firsts_.push_back(nearest_edge(centre - radius));
      exact.clear();
      for (std::int64_t at = firsts_.back(); at < end; ++at) {
        exact.push_back(
            weight_at(filter, std::abs(static_cast<double>(at) - centre + 0.5) / spread));
      }
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      for (const double weight : exact) {
        weights_.push_back(
            static_cast<std::int32_t>(std::lround(weight / total * (1 << fraction_bits))));
      }
      starts_.push_back(weights_.size());
    }
  }

  std::int64_t size() const { return std::ssize(firsts_); }
  std::int64_t first(std::int64_t at) const { return firsts_[at]; }
  std::int64_t end(std::int64_t at) const { return first(at) + std::ssize(weights(at)); }
  std::span<const std::int32_t> weights(std::int64_t at) const {
    return {weights_.data() + starts_[at], weights_.data() + starts_[at + 1]};
  }

 private:
  std::vector<std::int64_t> firsts_;
  std::vector<std::size_t> starts_{0};
  std::vector<std::int32_t> weights_;
};

/// The pass along the rows.
class Narrower {
 public:
  Narrower(const Picture& picture, const Cut& across, Filter filter)
      : picture_(picture),
        columns_(picture.width, across, filter),
        left_(columns_.first(0)),
        length_((columns_.end(across.count - 1) - left_) * channels),
        wide_(rows_at_once * length_ + 1) {}

  /// Appends `rows_at_once` rows from the source's row `top` on. Its last row stands in for any
  /// that lie below it.
  void append(std::int64_t top, std::vector<std::uint8_t>& narrow) {
    for (std::int64_t row = 0; row < rows_at_once; ++row) {
      const std::int64_t start = std::min(top + row, picture_.height - 1) * picture_.width + left_;
      std::copy_n(&picture_.rgb[start * channels], length_, &wide_[row * length_]);
    }
    const std::int64_t row_bytes = columns_.size() * channels;
    narrow.resize(narrow.size() + rows_at_once * row_bytes);
    std::uint8_t* result = &narrow.back() + 1 - rows_at_once * row_bytes;
    for (std::int64_t column = 0; column < columns_.size(); ++column) {
      const std::array<Pixel, rows_at_once> sums = blend(column);
      for (std::int64_t row = 0; row < rows_at_once; ++row) {
        store(sums[row], result + row * row_bytes + column * channels);
      }
    }
  }

 private:
  std::array<Pixel, rows_at_once> blend(std::int64_t column) const {
    std::array<Pixel, rows_at_once> sums{};
    const std::int32_t* source = &wide_[(columns_.first(column) - left_) * channels];
    for (const std::int32_t weight : columns_.weights(column)) {
      for (std::int64_t row = 0; row < rows_at_once; ++row) {
        Pixel pixel;
        std::memcpy(&pixel, source + row * length_, sizeof(pixel));
        sums[row] += pixel * weight;
      }
      source += channels;
    }
    return sums;
  }

  static void store(Pixel sum, std::uint8_t* result) {
    Pixel levels = (sum + half) >> fraction_bits;
    levels = levels < 0 ? 0 : levels;
    levels = levels > 255 ? 255 : levels;
    for (int channel = 0; channel < channels; ++channel) {
      result[channel] = static_cast<std::uint8_t>(levels[channel]);
    }
  }

  const Picture& picture_;
  Taps columns_;
  /// The first pixel of a row that is read, and how many bytes from there are.
  std::int64_t left_;
  std::int64_t length_;
  std::vector<std::int32_t> wide_;
};

/// The pass down the columns: blends rows, which lie one after another, into one.
void blend_rows(const std::uint8_t* source, std::span<const std::int32_t> weights,
                std::span<std::int32_t> sums, std::uint8_t* result) {
  std::ranges::fill(sums, half);
  for (const std::int32_t weight : weights) {
    for (std::int32_t& sum : sums) sum += weight * *source++;
  }
  for (const std::int32_t sum : sums) {
    *result++ = static_cast<std::uint8_t>(std::clamp(sum >> fraction_bits, 0, 255));
  }
}

struct Resizing {
  const Picture& picture;
  const Cut& across;
  const Cut& down;
  Filter filter;
  std::span<std::uint8_t> result;
};

void narrow_first(const Resizing& work, const Taps& rows) {
  Narrower narrower(work.picture, work.across, work.filter);
  const std::int64_t row_bytes = work.across.count * channels;
  // A row of the source is narrowed when it is first needed, and dropped when no later row of the
  // result reads it.
  std::vector<std::uint8_t> narrow;
  std::int64_t first_held = rows.first(0);
  std::int64_t next = first_held;
  std::vector<std::int32_t> sums(row_bytes);
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    for (; next < rows.end(row); next += rows_at_once) narrower.append(next, narrow);
    narrow.erase(narrow.begin(), narrow.begin() + (rows.first(row) - first_held) * row_bytes);
    first_held = rows.first(row);
    blend_rows(narrow.data(), rows.weights(row), sums, &work.result[row * row_bytes]);
  }
}

void shorten_first(const Resizing& work, const Taps& rows) {
  const std::int64_t row_bytes = work.picture.width * channels;
  std::vector<std::uint8_t> bytes(rows.size() * row_bytes);
  std::vector<std::int32_t> sums(row_bytes);
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    blend_rows(&work.picture.rgb[rows.first(row) * row_bytes], rows.weights(row), sums,
               &bytes[row * row_bytes]);
  }
  const Picture shortened{bytes, work.picture.width, rows.size()};
  Narrower narrower(shortened, work.across, work.filter);
  std::vector<std::uint8_t> narrow;
  for (std::int64_t row = 0; row < rows.size(); row += rows_at_once) narrower.append(row, narrow);
  std::copy_n(narrow.begin(), work.result.size(), work.result.begin());
}

void run_passes(const Resizing& work) {
  const Taps rows(work.picture.height, work.down, work.filter);
  // The order shows in the rounding between the passes. This is how Pillow 13 chooses it.
  const std::int64_t lost_rows = work.picture.height - work.down.resized;
  const std::int64_t lost_columns = work.picture.width - work.across.resized;
  if (lost_rows > 0 && lost_rows > 2 * lost_columns) return shorten_first(work, rows);
  narrow_first(work, rows);
}

#ifdef __x86_64__
/// The baseline instruction set cannot multiply vectors of 32-bit integers.
[[gnu::target("avx2"), gnu::flatten]] void run_passes_in_avx2(const Resizing& work) {
  run_passes(work);
}
#endif

}  // namespace

void resize(const Picture& picture, const Cut& across, const Cut& down, Filter filter,
            std::span<std::uint8_t> result) {
  const Resizing work{picture, across, down, filter, result};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return run_passes_in_avx2(work);
#endif
  run_passes(work);
}

}  // namespace tenslet::models
