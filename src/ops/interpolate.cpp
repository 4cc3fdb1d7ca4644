// Resizing, one axis after another. What lies between two axes is float32.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include <tenslet/resampling.hpp>
#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "ops/pooling.hpp"
#include "ops/taps.hpp"
#include "ops/windows.hpp"

namespace tenslet {
namespace {

using ir::Op;
using ir::Type;
using Mode = InterpolateMode;
using ops::Tap;
using ops::TapTable;
using ops::Term;

constexpr std::string_view name = "interpolate";

/// Pillow's choice of the cubic filter's parameter, which PyTorch follows where it antialiases.
constexpr float smooth_cubic = -0.5F;

/// How one axis of x is resized.
struct Resize {
  int axis;
  std::int64_t from;
  std::int64_t to;
  /// The pixels of x for each pixel of the result.
  double scale;

  /// How many pixels each of x's becomes, or zero if that is not a whole number.
  std::int64_t factor() const {
    const bool is_whole =
        to % from == 0 && scale == static_cast<double>(from) / static_cast<double>(to);
    return is_whole ? to / from : 0;
  }

  /// Where the centre of a pixel of the result lies, from the outer edge of x.
  Term centre(Term pixel) const {
    const Term at = pixel.to(Type::f32);
    return (at + 0.5F) * at.scalar(scale);
  }

  Term clamp(Term index) const {
    return index(Op::maximum, 0)(Op::minimum, index.scalar(from - 1));
  }
};

bool is_nearest(Mode mode) { return mode == Mode::nearest || mode == Mode::nearest_exact; }

/// The taps of a filter that is not widened.
std::int64_t taps_of(Mode mode) { return mode == Mode::bicubic ? 4 : 2; }

Term weight_at(Term distance, const InterpolateOptions& options) {
  if (options.mode != Mode::bicubic) return (1 - distance(Op::abs))(Op::maximum, 0);
  return cubic_weight(distance, options.antialias ? smooth_cubic : ops::sharp_cubic);
}

void check_mode(const Tensor& x, const InterpolateOptions& options) {
  const Mode mode = options.mode;
  require(x.rank() >= 3 && x.rank() <= 5,
          "interpolate: expected x [batch, channels, ...] with 1, 2 or 3 spatial axes, but got {}",
          x.shape());
  ops::require_pixels(name, x, x.rank() - 2);
  if (!is_nearest(mode)) ops::require_float(name, "x", x.dtype());
  const bool is_planar = mode == Mode::bilinear || mode == Mode::bicubic;
  require(is_planar || !options.antialias,
          "interpolate: antialias is for the modes bilinear and bicubic");
  if (is_nearest(mode) || mode == Mode::area) {
    return require(!options.align_corners,
                   "interpolate: align_corners is for the linear and cubic modes");
  }
  const int axes = is_planar ? 2 : mode == Mode::linear ? 1 : 3;
  require(x.rank() == axes + 2, "interpolate: this mode needs x [batch, channels, {}], but got {}",
          ops::axis_names(axes), x.shape());
}

/// From the last axis to the first, so that the largest pass of an upsampling moves whole rows.
std::vector<Resize> resizes_of(const Tensor& x, const InterpolateOptions& options) {
  const bool has_size = !options.size.empty();
  require(has_size == options.scale_factor.empty(),
          "interpolate: needs either size or scale_factor, and not both");
  require(!has_size || !options.recompute_scale_factor,
          "interpolate: recompute_scale_factor needs scale_factor, but got size");
  const std::size_t given = std::max(options.size.size(), options.scale_factor.size());
  require(given == 1 || std::cmp_equal(given, x.rank() - 2),
          "interpolate: x {} needs a number for each spatial axis, or one for all, but got {}",
          x.shape(), given);

  std::vector<Resize> resizes;
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const std::size_t at = given == 1 ? 0 : axis - 2;
    const auto from = static_cast<double>(x.size(axis));
    const double to = has_size ? static_cast<double>(options.size[at])
                               : std::floor(from * options.scale_factor[at]);
    require(to >= 1 && std::max(from, to) < ops::position_limit,
            "interpolate: sizes must be positive and under 2^30, but {} is to become {}", from, to);
    double scale =
        has_size || options.recompute_scale_factor ? from / to : 1 / options.scale_factor[at];
    if (options.align_corners) scale = to > 1 ? (from - 1) / (to - 1) : 0;
    resizes.push_back({axis, x.size(axis), static_cast<std::int64_t>(to), scale});
  }
  return resizes;
}

/// One copy of a view that repeats x's elements, so the gradient is a sum.
Tensor repeat_pixels(const Tensor& x, const Dims& factors) {
  const Dims order = ops::memory_order({&x, 1});
  Shape spaced;
  Shape repeated;
  Shape merged;
  for (const std::int64_t each : order) {
    const auto axis = static_cast<int>(each);
    spaced.push_back(x.size(axis));
    repeated.push_back(x.size(axis));
    merged.push_back(x.size(axis) * factors[axis]);
    if (factors[axis] == 1) continue;
    spaced.push_back(1);
    repeated.push_back(factors[axis]);
  }
  return ops::row_major_copy(x.permute(order).reshape(spaced).expand(repeated))
      .reshape(merged)
      .permute(ops::inverse_order(order));
}

Tensor nearest(Tensor x, const std::vector<Resize>& resizes, bool is_exact) {
  Dims factors = Dims::filled(x.rank(), 1);
  bool is_copied = false;
  for (const Resize& resize : resizes) {
    if (resize.factor() > 0) {
      factors[resize.axis] = resize.factor();
      continue;
    }
    const Tensor indices =
        ops::tabulate(name, {1, resize.to}, int32, x.device(), [&](Term /*tap*/, Term pixel) {
          const Term at = pixel.to(Type::f32);
          const Term source = is_exact ? resize.centre(pixel) : at * at.scalar(resize.scale);
          return resize.clamp(source.to(Type::i32));
        });
    x = ops::gather_taps(x, resize.axis, indices.squeeze(0));
    is_copied = true;
  }
  return is_copied && std::ranges::max(factors) == 1 ? x : repeat_pixels(x, factors);
}

/// Its pixel may lie outside x.
Tap plain_tap(const Resize& resize, const InterpolateOptions& options, Term tap, Term pixel) {
  const Term at = pixel.to(Type::f32);
  const Term source =
      options.align_corners ? at * at.scalar(resize.scale) : resize.centre(pixel) - 0.5F;
  const Term place = source(Op::floor) + (tap + (1 - taps_of(options.mode) / 2)).to(Type::f32);
  return {place.to(Type::i32), weight_at(place - source, options)};
}

/// How many pixels of x an antialiasing filter reaches to either side.
double support_of(const Resize& resize, Mode mode) {
  return static_cast<double>(taps_of(mode)) / 2 * std::max(resize.scale, 1.0);
}

/// Its weight is zero outside x, and is not yet normalised.
Tap widened_tap(const Resize& resize, const InterpolateOptions& options, Term tap, Term pixel) {
  const Term centre = resize.centre(pixel);
  const Term first = (centre + centre.scalar(0.5 - support_of(resize, options.mode))).to(Type::i32);
  const Term index = first(Op::maximum, 0) + tap;
  const Term distance =
      (index.to(Type::f32) + 0.5F - centre) * centre.scalar(1 / std::max(resize.scale, 1.0));
  return {index, only_where(less(index, index.scalar(resize.from)), weight_at(distance, options))};
}

std::vector<TapTable> forward_tables(const std::vector<Resize>& resizes,
                                     const InterpolateOptions& options, Device device) {
  std::vector<Shape> shapes;
  for (const Resize& resize : resizes) {
    const auto widened =
        static_cast<std::int64_t>(std::ceil(2 * support_of(resize, options.mode))) + 1;
    shapes.push_back({options.antialias ? widened : taps_of(options.mode), resize.to});
  }
  const auto tap_at = options.antialias ? widened_tap : plain_tap;
  std::vector<TapTable> tables =
      ops::tabulate_taps(name, shapes, device, [&](std::size_t at, Term number, Term pixel) {
        const Tap tap = tap_at(resizes[at], options, number, pixel);
        return Tap{resizes[at].clamp(tap.index), tap.weight};
      });
  if (options.antialias) {
    for (TapTable& table : tables) table.weights = table.weights / sum(table.weights, 0, true);
  }
  return tables;
}

/// How many pixels of the result float32's rounding may move a position by.
std::int64_t slack_of(const Resize& resize) { return 1 + (resize.to >> 21); }

/// The transpose of `plain_tap`: a pixel of the result that this pixel of x may have reached.
Tap transposed_tap(const Resize& resize, const InterpolateOptions& options, Term tap, Term pixel) {
  const float half = options.align_corners ? 0 : 0.5F;
  const Term start = pixel.to(Type::f32) + (half - static_cast<float>(taps_of(options.mode)) / 2);
  const Term before = start * start.scalar(resize.scale > 0 ? 1 / resize.scale : 0) - half;
  const Term first = before(Op::floor).to(Type::i32) + pixel.scalar(1 - slack_of(resize));
  const Term reached = first(Op::maximum, 0) + tap;
  // At an edge of x, several taps fall on one pixel.
  Term weight = start.constant(0);
  for (std::int64_t number = 0; number < taps_of(options.mode); ++number) {
    const Tap forward = plain_tap(resize, options, tap.constant(number), reached);
    weight = weight + only_where(equal(resize.clamp(forward.index), pixel), forward.weight);
  }
  const Term last = pixel.scalar(resize.to - 1);
  return {reached(Op::minimum, last), only_where(at_most(reached, last), weight)};
}

std::vector<TapTable> transposed_tables(const std::vector<Resize>& resizes,
                                        const InterpolateOptions& options, Device device) {
  std::vector<Shape> shapes;
  for (const Resize& resize : resizes) {
    // Only a table of more than two taps leaves out those of no weight, as an infinity needs.
    std::int64_t taps = std::max<std::int64_t>(resize.to, 3);
    if (resize.scale > 0) {
      const double reach = std::ceil(static_cast<double>(taps_of(options.mode)) / resize.scale);
      taps = std::min(taps, static_cast<std::int64_t>(reach) + 2 * slack_of(resize));
    }
    shapes.push_back({taps, resize.from});
  }
  return ops::tabulate_taps("interpolate gradient", shapes, device,
                            [&](std::size_t at, Term tap, Term pixel) {
                              return transposed_tap(resizes[at], options, tap, pixel);
                            });
}

/// Resamples the first `count` axes. What is left for further axes stays float32.
Tensor apply_tables(std::string_view operation, const Tensor& x, const std::vector<Resize>& resizes,
                    const std::vector<TapTable>& tables, std::size_t count) {
  Tensor result = x;
  for (std::size_t at = 0; at < count; ++at) {
    const DType dtype = at + 1 == resizes.size() ? x.dtype() : float32;
    result = ops::resample(operation, result, resizes[at].axis, tables[at], dtype);
  }
  return result;
}

/// The gradient of a plain filter is a resampling too, by its transpose, and so needs no Scatter.
void filter_gradient(autograd::Backward& backward, std::vector<Resize> resizes,
                     const InterpolateOptions& options) {
  constexpr std::string_view operation = "interpolate gradient";
  const Tensor& gradient = backward.gradient();
  std::ranges::reverse(resizes);
  const std::vector<TapTable> tables = transposed_tables(resizes, options, gradient.device());
  if (!ops::has_resample_kernel(gradient)) {
    return backward.add(0, apply_tables(operation, gradient, resizes, tables, resizes.size()));
  }
  ops::resample_into(operation,
                     apply_tables(operation, gradient, resizes, tables, resizes.size() - 1),
                     resizes.back().axis, tables.back(), backward.destination(0));
}

Tensor filter(const Tensor& x, const std::vector<Resize>& resizes,
              const InterpolateOptions& options) {
  const std::vector<TapTable> tables = forward_tables(resizes, options, x.device());
  // With antialiasing, each pass records its own gradient.
  Tensor result =
      apply_tables(name, options.antialias ? x : x.detach(), resizes, tables, resizes.size());
  if (!options.antialias && autograd::needs(x)) {
    autograd::record(name, result, {x}, {}, [resizes, options](autograd::Backward& backward) {
      filter_gradient(backward, resizes, options);
    });
  }
  return result;
}

/// Each pixel of the padded x sums the window of the result's gradient that it reached.
void even_gradient(autograd::Backward& backward, const Resize& resize, Mode mode, DType dtype) {
  const Tensor& gradient = backward.gradient();
  const std::int64_t factor = resize.factor();
  const std::int64_t reach = taps_of(mode) * factor;
  const ops::Windows windows{ops::sliding_of<1>(reach, factor, reach - factor / 2, 1),
                             {resize.to},
                             {resize.from + taps_of(mode)},
                             resize.axis};
  const Tensor weights =
      ops::tabulate(name, {1, reach}, float32, gradient.device(), [&](Term /*row*/, Term tap) {
        return weight_at(resize.centre(tap) - taps_of(mode) / 2, {.mode = mode});
      });
  backward.add(0, ops::weighted_sum("interpolate gradient", windows.view(gradient), weights,
                                    gradient.rank(), dtype));
}

/// Upsamples by an even factor without a gather, for a device that would store its taps. The first
/// half of the pixels that one of x's becomes share their taps, and the second half have the next
/// ones, so all the taps are a view. x is padded along the axis by half the taps.
Tensor upsample_evenly(const Tensor& x, const Resize& resize, Mode mode, DType dtype) {
  const int axis = resize.axis;
  const std::int64_t factor = resize.factor();
  Shape shape = x.shape();
  Strides strides = x.strides();
  const std::int64_t pixel = strides[axis];
  shape[axis] = taps_of(mode);
  for (const auto& [size, stride] :
       {std::array<std::int64_t, 2>{factor / 2, 0}, {2, pixel}, {resize.from, pixel}}) {
    shape.insert(axis + 1, size);
    strides.insert(axis + 1, stride);
  }
  const Tensor weights =
      ops::tabulate(name, {taps_of(mode), factor}, float32, x.device(), [&](Term tap, Term at) {
        return plain_tap(resize, {.mode = mode}, tap, at).weight;
      }).reshape({taps_of(mode), 1, 2, factor / 2});
  const Tensor sums = ops::weighted_sum(name, x.detach().as_strided(shape, strides),
                                        ops::aligned_to(weights, axis, shape.size()), axis, dtype);
  Tensor result = flatten(sums, axis, axis + 2).detach();
  if (autograd::needs(x)) {
    autograd::record(name, result, {x}, {},
                     [resize, mode, wanted = x.dtype()](autograd::Backward& backward) {
                       even_gradient(backward, resize, mode, wanted);
                     });
  }
  return result;
}

Tensor filtered(const Tensor& x, std::vector<Resize> resizes, const InterpolateOptions& options) {
  // As in PyTorch, only the plain cubic filter moves the pixels of an axis that keeps its size.
  const bool may_move = options.mode == Mode::bicubic && !options.antialias;
  std::erase_if(resizes, [&](const Resize& resize) {
    return resize.from == resize.to && (resize.scale == 1 || !may_move);
  });
  if (resizes.empty()) return x.clone();

  const auto is_even = [&](const Resize& resize) {
    return !options.antialias && !options.align_corners && resize.factor() > 0 &&
           resize.factor() % 2 == 0;
  };
  if (ops::has_resample_kernel(x) || !std::ranges::all_of(resizes, is_even)) {
    return filter(x, resizes, options);
  }

  std::vector<std::int64_t> amounts(2 * static_cast<std::size_t>(x.rank() - 2));
  for (const Resize& resize : resizes) {
    const std::size_t at = 2 * static_cast<std::size_t>(x.rank() - 1 - resize.axis);
    amounts[at] = amounts[at + 1] = taps_of(options.mode) / 2;
  }
  // With x's axes in their order in memory, each pass is row-major.
  const Dims order = ops::memory_order({&x, 1});
  const Dims inverse = ops::inverse_order(order);
  Tensor result = pad(x, amounts, {.mode = PadMode::replicate}).permute(order);
  for (Resize& resize : resizes) {
    resize.axis = static_cast<int>(inverse[resize.axis]);
    const DType dtype = &resize == &resizes.back() ? x.dtype() : float32;
    result = upsample_evenly(result, resize, options.mode, dtype);
  }
  return result.permute(inverse);
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  check_mode(x, options);
  const std::vector<Resize> resizes = resizes_of(x, options);
  if (is_nearest(options.mode)) return nearest(x, resizes, options.mode == Mode::nearest_exact);
  if (options.mode != Mode::area) return filtered(x, resizes, options);
  Dims size;
  for (const Resize& resize : resizes) size.insert(0, resize.to);
  return ops::adaptive_avg_pool(name, x, size);
}

}  // namespace tenslet
