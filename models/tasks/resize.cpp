// Models are trained and scored on Pillow's pixels, so this follows its arithmetic: rows before
// columns, weights in fixed point, and bytes between the two passes.
#include "tasks/resize.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace tenslet::models {
namespace {

using Filter = ImageProcessor::Filter;

constexpr std::int64_t channels = 3;
/// A sum has 8 bits for its byte, and two for a filter's overshoot.
constexpr int fraction_bits = 22;
constexpr std::int32_t half = 1 << (fraction_bits - 1);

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

/// The neighbours in the source that make one position of the result.
struct Taps {
  std::int64_t first = 0;
  std::vector<std::int32_t> weights;
};

std::vector<Taps> taps_along(std::int64_t length, const Cut& cut, Filter filter) {
  const double scale = static_cast<double>(length) / static_cast<double>(cut.resized);
  // Shrinking widens the filter, which is what keeps it from aliasing.
  const double spread = std::max(scale, 1.0);
  const double radius = radius_of(filter) * spread;
  const auto nearest_edge = [&](double place) {
    return std::clamp<std::int64_t>(std::llround(place), 0, length);
  };

  std::vector<Taps> all;
  for (std::int64_t position = cut.first; position < cut.first + cut.count; ++position) {
    const double centre = (static_cast<double>(position) + 0.5) * scale;
    Taps& taps = all.emplace_back(Taps{.first = nearest_edge(centre - radius)});
    std::vector<double> weights;
    for (std::int64_t at = taps.first; at < nearest_edge(centre + radius); ++at) {
      weights.push_back(
          weight_at(filter, std::abs(static_cast<double>(at) - centre + 0.5) / spread));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights) {
      taps.weights.push_back(
          static_cast<std::int32_t>(std::lround(std::ldexp(weight / total, fraction_bits))));
    }
  }
  return all;
}

/// Blends items of a byte for each of `sums`, which lie one after another, into one.
template <std::size_t size>
void blend(const std::uint8_t* source, const Taps& taps, std::span<std::int32_t, size> sums,
           std::vector<std::uint8_t>& result) {
  std::ranges::fill(sums, half);
  for (const std::int32_t weight : taps.weights) {
    for (std::int32_t& sum : sums) sum += weight * *source++;
  }
  for (const std::int32_t sum : sums) {
    result.push_back(static_cast<std::uint8_t>(std::clamp(sum >> fraction_bits, 0, 255)));
  }
}

}  // namespace

std::vector<std::uint8_t> resize(const Picture& picture, const Cut& across, const Cut& down,
                                 Filter filter) {
  const std::vector<Taps> columns = taps_along(picture.width, across, filter);
  const std::vector<Taps> rows = taps_along(picture.height, down, filter);
  const std::int64_t top = rows.front().first;
  const std::int64_t row_bytes = across.count * channels;

  // A row of the source is narrowed when it is first needed, and dropped when no later row of the
  // result reads it.
  std::vector<std::uint8_t> narrow;
  std::int64_t first_held = top;
  std::int64_t next = top;
  std::array<std::int32_t, channels> pixel_sums{};
  std::vector<std::int32_t> row_sums(row_bytes);
  std::vector<std::uint8_t> result;
  for (const Taps& row : rows) {
    for (; next < row.first + std::ssize(row.weights); ++next) {
      for (const Taps& column : columns) {
        const std::int64_t start = (next * picture.width + column.first) * channels;
        blend(picture.rgb.data() + start, column, std::span(pixel_sums), narrow);
      }
    }
    narrow.erase(narrow.begin(), narrow.begin() + (row.first - first_held) * row_bytes);
    first_held = row.first;
    blend(narrow.data(), row, std::span(row_sums), result);
  }
  return result;
}

}  // namespace tenslet::models
