#include "cases/harness/input.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

namespace tenslet::cases {
namespace {

/// Elements of poison before and after a view.
constexpr std::int64_t guard = 1024;

/// A tile or a line in the wrong place goes unseen only if each of its lines drew the same.
constexpr std::int64_t distinct_lines = 37;

std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// A number that is independent of the one that the place itself gives.
double second_random(Place place) {
  place.seed = ~place.seed;
  return place.random();
}

std::int64_t pick(double random, std::int64_t count) {
  return static_cast<std::int64_t>(random * static_cast<double>(count));
}

/// Row-major, with elements `step` apart and rows `pitch` apart.
Strides spaced(const Shape& shape, std::int64_t step, std::int64_t (*pitch)(std::int64_t)) {
  if (shape.empty()) return {};
  Shape outer = shape;
  outer[-1] = pitch(shape[-1]);
  Strides strides = reference::row_major(outer);
  strides[-1] = step;
  return strides;
}

Values default_values(DType dtype) {
  if (reference::is_real(dtype)) return units();
  return dtype == bool_ ? integers(0, 1) : integers(reference::stored(-1, dtype) < 0 ? -9 : 0, 9);
}

reference::Array generate(const Input& input, std::uint64_t seed) {
  const Strides strides = input.layout.strides(input.shape);
  Shape shape = input.shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0) shape[axis] = std::min<std::int64_t>(shape[axis], 1);
  }
  const reference::Array array(shape, input.dtype);
  const Values values = input.values ? input.values : default_values(input.dtype);
  Place place{0, 0, shape.empty() ? 1 : shape[-1], mix(seed + 1)};
  for (reference::Real& element : std::span(array.data(), array.numel())) {
    element.value = reference::stored(values(place), input.dtype);
    if (++place.column < place.columns) continue;
    place.column = 0;
    ++place.row;
  }
  return array.expand(input.shape);
}

}  // namespace

Layout dense() { return {"", reference::row_major}; }

Layout shifted() { return {"shifted", reference::row_major, 1}; }

Layout padded() {
  return {"padded", [](const Shape& shape) {
            return spaced(shape, 1, [](std::int64_t size) { return size / 16 * 16 + 16; });
          }};
}

Layout odd_pitch() {
  const auto strides = [](const Shape& shape) {
    return spaced(shape, 1, [](std::int64_t size) { return (size + 1) | 1; });
  };
  return {"odd_pitch", strides, 3};
}

Layout stepped() {
  return {"stepped", [](const Shape& shape) {
            return spaced(shape, 3, [](std::int64_t size) { return 6 * size + 2; });
          }};
}

Layout column_major() {
  return {"column_major", [](Shape shape) {
            std::ranges::reverse(shape);
            Strides strides = reference::row_major(shape);
            std::ranges::reverse(strides);
            return strides;
          }};
}

Layout transposed(const Layout& layout, int a, int b) {
  const auto strides = [=](Shape shape) {
    std::swap(shape[a], shape[b]);
    Strides swapped = layout.strides(shape);
    std::swap(swapped[a], swapped[b]);
    return swapped;
  };
  return {fmt::format("transposed({})", layout.name), strides, layout.offset};
}

Layout repeated(int axis) {
  return {"repeated", [axis](Shape shape) {
            shape[axis] = 1;
            Strides strides = reference::row_major(shape);
            strides[axis] = 0;
            return strides;
          }};
}

std::vector<Layout> every_layout() {
  return {dense(),   shifted(),    padded(),     odd_pitch(),
          stepped(), transposed(), repeated(-1), repeated(-2)};
}

double Place::random() const {
  const auto index = static_cast<std::uint64_t>(row * columns + column);
  return static_cast<double>(mix(seed + index * 0x9E3779B97F4A7C15) >> 11) * 0x1p-53;
}

Values units(double scale) {
  return [scale](const Place& place) {
    const double centred = place.random() - 0.5;
    return scale * (centred + std::copysign(0.5, centred));
  };
}

Values uniform(double low, double high) {
  return [=](const Place& place) { return low + (high - low) * place.random(); };
}

Values magnitudes(int least, int most) {
  return [=](const Place& place) {
    const double magnitude = std::exp2(least + (most - least) * place.random());
    return second_random(place) < 0.5 ? -magnitude : magnitude;
  };
}

Values integers(std::int64_t low, std::int64_t high) {
  return [=](const Place& place) {
    return static_cast<double>(low + pick(place.random(), high - low + 1));
  };
}

Values whole_units() {
  return [](const Place& place) {
    constexpr double choices[] = {-3, -2, -1, 1, 2, 3};
    return choices[pick(place.random(), 6)];
  };
}

Values constant(double value) {
  return [value](const Place&) { return value; };
}

Values listed(std::vector<double> values) {
  return [values = std::move(values)](const Place& place) {
    return values[(place.row * place.columns + place.column) % values.size()];
  };
}

Values cycled(std::vector<double> values) {
  return [values = std::move(values)](const Place& place) {
    return values[(place.row * place.columns + place.column + place.seed / 2) % values.size()];
  };
}

Values peaked(Values values, double peak) {
  return [values = std::move(values), peak](const Place& place) {
    const double random = second_random({place.row, 0, 1, place.seed});
    const std::int64_t columns[] = {place.columns - 1, 0, pick(random, place.columns)};
    return place.column == columns[place.row % 3] ? peak : values(place);
  };
}

Values sprinkled(Values values, double value, double fraction) {
  return [values = std::move(values), value, fraction](Place place) {
    const double plain = values(place);
    place.seed = mix(place.seed);
    return place.random() < fraction ? value : plain;
  };
}

Values heavy_ends(Values values, std::int64_t count) {
  return [values = std::move(values), count](const Place& place) {
    const bool is_end = place.row % count == 0 || place.row % count == count - 1;
    return (is_end ? 2 : 1) * values(place);
  };
}

Values few_rows(Values values) {
  return [values = std::move(values)](Place place) {
    place.row = pick(second_random({place.row, 0, 1, place.seed}), distinct_lines);
    return values(place);
  };
}

Values few_columns(Values values) {
  return [values = std::move(values)](Place place) {
    place.column = pick(second_random({place.column, 0, 1, place.seed}), distinct_lines);
    place.columns = distinct_lines;
    return values(place);
  };
}

std::string to_string(const Input& input) {
  std::string text = fmt::format("{}{}", to_string(input.dtype), to_string(input.shape));
  if (!input.layout.name.empty()) {
    text += fmt::format(" {} {}+{}", input.layout.name,
                        to_string(input.layout.strides(input.shape)), input.layout.offset);
  }
  return text;
}

Sample::Sample(const Input& input, std::uint64_t seed)
    : array(generate(input, seed)),
      strides(input.layout.strides(input.shape)),
      offset(guard + input.layout.offset) {
  const std::size_t width = size_of(input.dtype);
  buffer.assign((offset + reference::extent_of(input.shape, strides) + guard) * width, poison);
  reference::OffsetIterator from = array.walk();
  reference::OffsetIterator into(input.shape, strides);
  for (std::int64_t left = array.numel(); left > 0; --left) {
    reference::encode(array.data()[from.next()].value, input.dtype,
                      &buffer[(offset + into.next()) * width]);
  }
}

}  // namespace tenslet::cases
