// The gradients that have kernels of their own, but for attention's: the norms, cross-entropy,
// embedding, gather and resampling, and the layouts that a product's gradients take.
#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

using reference::Array;

enum class Norm : std::uint8_t { layer, rms, plain, residual };

/// For inputs x, the weight, the bias and the gradient. As in a transformer block, `residual` adds
/// x to the result, so that the kernel has something to add its gradient to.
Arrays norm_gradients(Norm norm, const Arrays& inputs) {
  const bool centred = norm != Norm::rms;
  const auto rows_of = [](const Array& x) { return x.to(float32).reshape({-1, x.size(-1)}); };
  const Array x = rows_of(inputs[0]);
  const Array gradient = rows_of(inputs.back());
  const auto less_mean = [&](const Array& a) { return centred ? a - mean(a, -1, true) : a; };
  const Array shifted = less_mean(x);
  const Array scale = rsqrt(mean(shifted * shifted, -1, true) + double{centred ? 1e-5F : 1e-6F});
  const Array y = centred ? layer_norm(x) : rms_norm(x);
  const Array g = norm == Norm::plain ? gradient : gradient * inputs[1].to(float32);
  Array of_x = (less_mean(g) - y * mean(g * y, -1, true)) * scale;
  if (norm == Norm::residual) of_x = of_x + gradient;

  Arrays gradients{of_x.reshape(inputs[0].shape()).to(inputs[0].dtype())};
  if (norm != Norm::plain) gradients.push_back(sum(gradient * y, 0).to(inputs[1].dtype()));
  if (inputs.size() > 3) gradients.push_back(sum(gradient, 0).to(inputs[2].dtype()));
  return gradients;
}

Case norm_case(Norm norm, const Input& input, const Layout& gradient = dense(),
               std::optional<DType> weight_dtype = {}) {
  const auto function = [=](auto& x) {
    if (norm == Norm::plain) return layer_norm(x[0]);
    if (norm == Norm::rms) return rms_norm(x[0], x[1]);
    const auto y = layer_norm(x[0], x[1], x[2]);
    return norm == Norm::residual ? y + x[0] : y;
  };
  const auto expect = [=](const Arrays& x) {
    Arrays all = norm_gradients(norm, x);
    all.insert(all.begin(), function(x));
    return all;
  };
  const std::size_t leaves = norm == Norm::plain ? 1 : norm == Norm::rms ? 2 : 3;
  std::vector<Input> inputs(leaves, {{input.shape[-1]}, weight_dtype.value_or(input.dtype)});
  inputs[0] = input;
  // A gradient with a mean, and a peak, shows whether each term reached the row's sums.
  inputs.push_back({input.shape, input.dtype, gradient, peaked(uniform(-1, 2), 9)});
  constexpr const char* labels[] = {"layer_norm", "rms_norm", "layer_norm", "layer_norm + x"};
  return {differentiated(labels[static_cast<int>(norm)], leaves, function, expect), inputs};
}

Input rows(DType dtype, const Shape& shape, const Layout& layout = dense()) {
  return {shape, dtype, layout, peaked(uniform(-3, 4), 12)};
}

/// The norm's input has a bias of its own, whose gradient a compiled function takes from the
/// norm's.
Case biased_norm_case(const Input& input) {
  const auto function = [](const auto& x) { return layer_norm(x[0] + x[3], x[1], x[2]); };
  const auto expect = [=](const Arrays& x) {
    const Arrays of_norm = norm_gradients(Norm::layer, {x[0] + x[3], x[1], x[2], x[4]});
    const Array of_bias = sum(of_norm[0].reshape({-1, input.shape[-1]}), 0);
    return Arrays{function(x), of_norm[0], of_norm[1], of_norm[2], of_bias};
  };
  const Input vector{{input.shape[-1]}, input.dtype};
  // The negation keeps the norm's own gradient from the caller.
  const auto negated = [=](const Tensors& x) {
    return function(Tensors{-(-x[0]), x[1], x[2], x[3]});
  };
  return {differentiated("layer_norm of x + bias", 4, negated, expect),
          {input, vector, vector, vector, {input.shape, input.dtype}}};
}

/// A weight's gradient reads a norm's result, which is large enough to be computed again for it.
void check_recomputed_norm(DType dtype, std::int64_t width, bool centred) {
  const std::int64_t count = (1 << 20) / static_cast<std::int64_t>(size_of(dtype)) / width + 3;
  manual_seed(1);
  const Tensor x = randn({count, width}, dtype);
  const Tensors leaves{randn({width}, dtype), randn({width}, dtype), randn({8, width}, dtype)};
  for (const Tensor& leaf : leaves) leaf.set_requires_grad();
  const auto step = [&](const Tensor& input) {
    for (const Tensor& leaf : leaves) leaf.set_grad({});
    const Tensor y = centred ? layer_norm(input, leaves[0], leaves[1]) : rms_norm(input, leaves[0]);
    const Tensor z = linear(y, leaves[2]);
    // The peak of memory, and launches enough for recomputing to be a small part of the time.
    Tensor factors = sum(softmax(sum(z.detach()).to(float32).expand({1280, 1024})), 0);
    for (int round = 0; round < 96; ++round) factors = softmax(factors);
    (sum(z.to(float32)) * max(factors)).backward();
    return leaves[2].grad().to(float32);
  };
  const auto compiled = compile(step);
  const Tensor expected = step(x);
  const float error = (max(abs(compiled(x) - expected)) / max(abs(expected))).item();
  if (checks_values()) {
    EXPECT_LE(error, dtype == float32 ? 1e-5 : 0x1p-7) << width;
  }
  EXPECT_NE(compiled.dump(x).find("recomputed"), std::string::npos) << compiled.dump(x);
}

void norms_are_recomputed() {
  check_recomputed_norm(bfloat16, 768, true);
  check_recomputed_norm(float32, 133, false);
  check_recomputed_norm(float32, 8200, true);
}

void add_norms(Table& table) {
  const auto add = [&](DType dtype, const char* topic, const Cases& cases) {
    table.add(name("norm_gradient", dtype, topic), cases);
  };
  const auto of = [](Norm norm, DType dtype, std::initializer_list<Shape> shapes) {
    Cases cases;
    for (const Shape& shape : shapes) cases.push_back(norm_case(norm, rows(dtype, shape)));
    return cases;
  };
  for (const DType dtype : float_dtypes) {
    add(dtype, "residual", of(Norm::residual, dtype, {{768}, {2, 19, 768}}));
    add(dtype, "rms", of(Norm::rms, dtype, {{11, 1024}}));
  }
  add(float32, "lengths", of(Norm::layer, float32, {{35, 1}, {500, 3}, {11, 257}, {3, 4096}}));
  add(bfloat16, "lengths", of(Norm::layer, bfloat16, {{100, 40}, {50, 256}, {7, 2048}, {3, 8192}}));
  add(float32, "long_rows", {norm_case(Norm::residual, rows(float32, {3, 16'385}))});
  add(float32, "biased",
      {biased_norm_case(rows(float32, {2, 19, 768})), biased_norm_case(rows(float32, {500, 3})),
       biased_norm_case(rows(float32, {3, 8200}))});
  table.add_scenario("norm_gradient.recomputed", norms_are_recomputed);
  add(bfloat16, "plain", of(Norm::plain, bfloat16, {{35, 384}}));
  add(bfloat16, "views",
      {norm_case(Norm::layer, rows(bfloat16, {2, 9, 133}, padded()), padded()),
       norm_case(Norm::layer, rows(bfloat16, {2, 9, 136}, odd_pitch()), repeated(1), float32),
       norm_case(Norm::rms, rows(bfloat16, {40, 9}, transposed()), stepped()),
       norm_case(Norm::rms, rows(bfloat16, {2, 9, 136}, column_major()))});
  add(float32, "far_from_zero",
      {norm_case(Norm::residual, {{5, 768}, float32, dense(), uniform(1000, 1008)})});
  // Several rows for each team of a card's persistent blocks.
  add(bfloat16, "large_rows", of(Norm::residual, bfloat16, {{3300, 768}}));
  add(float32, "many_rows", of(Norm::layer, float32, {{9001, 3}}));
  add(float32, "large_count", of(Norm::layer, float32, {{150'001, 3}}));
}

Arrays cross_entropy_gradients(const Arrays& x, int ignored) {
  const Array targets = x[1].to(int32).unsqueeze(-1);
  const Array counts = targets != ignored;
  const Array chosen = where(counts, targets, 0);
  const Array logs = log_softmax(x[0].to(float32));
  const Array ones = Array(1.0).to(float32).expand(chosen.shape());
  const Array slopes = exp(logs) - gather_gradient(logs.shape(), logs.rank() - 1, chosen, ones);
  return {where(counts, -gather(logs, logs.rank() - 1, chosen), 0.0).squeeze(-1),
          where(counts, slopes * x[2].unsqueeze(-1), 0.0).to(x[0].dtype())};
}

Case cross_entropy_case(const Input& logits, DType index_dtype = int32, int ignored = -100) {
  const Shape shape = logits.shape.slice(0, -1);
  const Values targets = sprinkled(integers(0, logits.shape[-1] - 1), ignored, 0.2);
  return {differentiated(
              "cross_entropy", 1,
              [=](const Tensors& x) {
                return cross_entropy(x[0], x[1], {ignored, Reduction::none});
              },
              [=](const Arrays& x) { return cross_entropy_gradients(x, ignored); }),
          {logits, {shape, index_dtype, dense(), targets}, {shape, float32}}};
}

/// The caller sees neither the logits nor their gradient, which then takes their place.
Case overwritten_logits_case(const Input& logits) {
  Case test = cross_entropy_case(logits);
  test.program = differentiated(
      "cross_entropy of a temporary", 1,
      [](const Tensors& x) {
        return cross_entropy(-(-x[0]), x[1], {-100, Reduction::none});
      },
      [](const Arrays& x) { return cross_entropy_gradients(x, -100); });
  return test;
}

void bad_targets_are_reported() {
  const Tensor logits = zeros({3, 10});
  for (const std::int64_t bad : {-1LL, 10LL, (1LL << 32) + 1}) {
    const auto call = [&] {
      cross_entropy(logits, tensor<std::int64_t>({0, bad, 9}));
      synchronize();
    };
    EXPECT_THROW(call(), ArgumentError) << bad;
  }
  const float loss = cross_entropy(logits, tensor<std::int64_t>({0, -100, 9})).item();
  EXPECT_NEAR(loss, 2.302585, 1e-5);
}

void add_cross_entropy(Table& table) {
  const auto add = [&](DType dtype, const char* topic, const Cases& cases) {
    table.add(name("cross_entropy_gradient", dtype, topic), cases);
  };
  for (const DType dtype : {float32, bfloat16}) {
    Cases cases;
    for (const Shape& shape : {Shape{300, 1}, {300, 10}, {35, 17}, {2, 9, 1000}, {9, 4097}}) {
      cases.push_back(cross_entropy_case(rows(dtype, shape)));
    }
    add(dtype, "lengths", cases);
  }
  add(bfloat16, "vocabulary",
      {cross_entropy_case(rows(bfloat16, {3, 50'257})),
       cross_entropy_case(rows(bfloat16, {2, 50'257}, padded()), int64)});
  add(float32, "overwritten",
      {overwritten_logits_case(rows(float32, {9, 4097})),
       overwritten_logits_case(rows(float32, {5, 40'001}))});
  add(float16, "views",
      {cross_entropy_case(rows(float16, {70, 100}, transposed()), int64, 0),
       cross_entropy_case(rows(float16, {9, 300}, stepped())),
       cross_entropy_case(rows(float16, {3, 5000}, transposed()))});
  // Most classes are ruled out, the target among them at times, and the rest are far from zero.
  const Values sparse = peaked(sprinkled(uniform(-905, -900), -infinity, 0.7), -899);
  add(float32, "infinities",
      {cross_entropy_case({{35, 10}, float32, dense(), sparse}),
       cross_entropy_case({{9, 4097}, float32, dense(), sparse})});
  add(float32, "large_count", {cross_entropy_case(rows(float32, {70'001, 2}))});
  table.add_value_scenario("cross_entropy_gradient.bad_targets", bad_targets_are_reported);
}

/// With `tied`, the table is looked up twice, so the second gradient is added to the first in
/// place.
Case embedding_case(const Input& table, const Input& ids, const Input& gradient,
                    bool tied = false) {
  const auto function = [=](auto& x) {
    const auto found = embedding(x[1], x[0]);
    return tied ? found + embedding(x[2], x[0]) : found;
  };
  const auto expect = [=](const Arrays& x) {
    const Array terms = x.back().reshape({-1, table.shape[1]});
    const auto of = [&](const Array& chosen) {
      const Array indices = chosen.reshape({-1, 1}).expand(terms.shape());
      return gather_gradient(table.shape, 0, indices, terms).to(table.dtype);
    };
    return Arrays{function(x), tied ? of(x[1]) + of(x[2]) : of(x[1])};
  };
  std::vector inputs{table, ids, gradient};
  if (tied) inputs.insert(inputs.begin() + 1, ids);
  return {differentiated(tied ? "tied embedding" : "embedding", 1, function, expect), inputs};
}

/// `hot` of the indices are equal. The terms are small integers, whose sums are exact in any order.
Case lookup(DType dtype, std::int64_t count, const Shape& table, double hot = 0,
            bool tied = false) {
  const auto common = static_cast<double>(table[0] - 1);
  return embedding_case(
      {table, dtype}, {{count}, int32, dense(), sprinkled(integers(0, table[0] - 1), common, hot)},
      {{count, table[1]}, dtype, dense(), whole_units()}, tied);
}

Case gather_case(const Input& source, int axis, const Shape& shape,
                 const Layout& layout = dense()) {
  const auto function = [=](auto& x) { return gather(x[0], axis, x[1]); };
  const auto expect = [=](const Arrays& x) {
    return Arrays{function(x), gather_gradient(source.shape, axis, x[1], x[2]).to(source.dtype)};
  };
  return {
      differentiated(fmt::format("gather axis={}", axis), 1, function, expect),
      {source, {shape, int64, layout, integers(0, source.shape[axis] - 1)}, {shape, source.dtype}}};
}

void add_scatters(Table& table) {
  const auto add = [&](DType dtype, const char* topic, const Cases& cases) {
    table.add(name("embedding_gradient", dtype, topic), cases);
  };
  for (const DType dtype : {float32, bfloat16}) {
    add(dtype, "repeats",
        {lookup(dtype, 1, {5, 16}), lookup(dtype, 70, {1, 16}), lookup(dtype, 40, {30, 768}),
         lookup(dtype, 1025, {255, 16}), lookup(dtype, 5000, {256, 16}, 0.5),
         lookup(dtype, 300, {1000, 16}, 0.3, true)});
  }
  add(float32, "many_rows", {lookup(float32, 30'000, {70'001, 1}, 0.5)});
  add(float16, "views",
      {embedding_case({{20, 13}, float16, transposed()},
                      {{3, 40}, int64, stepped(), integers(0, 19)},
                      {{3, 40, 13}, float16, padded()})});
  add(bfloat16, "large_vocabulary", {lookup(bfloat16, 16'384, {50'257, 32}, 0.05, true)});
  add(float32, "large_count", {lookup(float32, 1'000'003, {100'000, 1}, 0.5)});
  table.add("gather_gradient.axes",
            {gather_case({{300, 5}}, 1, {300, 9}), gather_case({{7, 40}}, 0, {200, 40}),
             gather_case({{3, 300, 4}, bfloat16, column_major()}, 1, {2, 100, 3}, repeated(0))});
  Cases counts;
  for (const std::int64_t count : {1, 2, 5, 31, 32, 33, 64, 253, 256, 257}) {
    counts.push_back(gather_case({{count < 9 ? 700 : 11, 50}}, 1, {count < 9 ? 700 : 11, count}));
  }
  table.add("gather_gradient.counts", counts);
  table.add("gather_gradient.sorted_axes",
            {gather_case({{7, 40}}, 0, {300, 40}),
             gather_case({{3, 300, 4}, bfloat16, column_major()}, 1, {2, 270, 3}, repeated(0))});
}

double filter_at(double distance, InterpolateMode mode) {
  const double d = std::abs(distance);
  if (mode != InterpolateMode::bicubic) return std::max(1 - d, 0.0);
  if (d < 1) return (1.25 * d - 2.25) * d * d + 1;
  return d < 2 ? -0.75 * (((d - 5) * d + 8) * d - 4) : 0;
}

/// [from, to]: the share of each pixel of x in each of the result.
Array shares_of(std::int64_t from, std::int64_t to, InterpolateMode mode, bool align_corners) {
  const auto old_size = static_cast<double>(from);
  const auto size = static_cast<double>(to);
  Array shares({from, to}, float32);
  for (std::int64_t pixel = 0; pixel < to; ++pixel) {
    const auto at = static_cast<double>(pixel);
    const double place = align_corners ? at * (old_size - 1) / std::max(size - 1, 1.0)
                                       : (at + 0.5) * old_size / size - 0.5;
    for (std::int64_t tap = std::lround(place) - 2; tap <= std::lround(place) + 2; ++tap) {
      reference::Real& share =
          shares.data()[std::clamp<std::int64_t>(tap, 0, from - 1) * to + pixel];
      share.value += filter_at(static_cast<double>(tap) - place, mode);
      share.error += (place + 3) * 0x1p-21;
    }
  }
  return shares;
}

Case resizing(const Input& x, const Shape& size, InterpolateMode mode, bool align_corners = false) {
  const auto function = [=](const Tensors& in) {
    return interpolate(
        in[0], {.size = {size.begin(), size.end()}, .mode = mode, .align_corners = align_corners});
  };
  const auto expect = [=](const Arrays& in) {
    Array result = in[0].to(float32);
    Array gradient = in[1].to(float32);
    for (int axis = -size.size(); axis < 0; ++axis) {
      const Array shares = shares_of(x.shape[axis], size[axis], mode, align_corners);
      result = matmul(result.transpose(axis, -1), shares).transpose(axis, -1);
      gradient = matmul(gradient.transpose(axis, -1), shares.T()).transpose(axis, -1);
    }
    return Arrays{result.to(x.dtype), gradient.to(x.dtype)};
  };
  Shape shape = x.shape;
  for (int axis = -size.size(); axis < 0; ++axis) shape[axis] = size[axis];
  return {differentiated(fmt::format("interpolate mode={} align_corners={}", static_cast<int>(mode),
                                     align_corners),
                         1, function, expect),
          {x, {shape, x.dtype, x.layout}}};
}

/// At the centres of pixels, or wholly outside the image, a sample is exact.
Case sampling(const Input& x, std::int64_t points, GridSampleMode mode) {
  const auto function = [=](const Tensors& in) {
    const Tensor grid = (2 * in[1] + 1) / x.shape[-1] - 1;
    return grid_sample(in[0], grid, {.mode = mode});
  };
  const auto expect = [=](const Arrays& in) {
    const int side = static_cast<int>(x.shape[-1]);
    const Array across = in[1].select(-1, 0);
    const Array down = in[1].select(-1, 1);
    const Shape shape{x.shape[0], x.shape[1], points};
    const Array pixels = (minimum(down, side - 1) * side + across).expand(shape);
    const Array found = gather(in[0].reshape({x.shape[0], x.shape[1], -1}), 2, pixels);
    return where(down < side, found, 0).unsqueeze(2);
  };
  const auto places = [side = x.shape[-1]](const Place& place) {
    return integers(0, side - 1 + 2 * place.column)(place);
  };
  return {{fmt::format("grid_sample mode={}", static_cast<int>(mode)), function, expect},
          {x, {{x.shape[0], 1, points, 2}, int32, dense(), places}}};
}

void add_resampling(Table& table) {
  using enum InterpolateMode;
  const Layout channels_last = transposed(dense(), 1, -1);
  table.add("resample.rows", {resizing({{2, 3, 9, 11}}, {13, 17}, bicubic),
                              resizing({{2, 3, 9, 12}}, {18, 24}, bilinear),
                              resizing({{2, 3, 29, 31}}, {4, 9}, bicubic, true)});
  table.add("resample.channels_last",
            {resizing({{1, 24, 7, 7}, float32, channels_last}, {14, 14}, bilinear),
             resizing({{5, 16, 6, 5}, bfloat16, channels_last}, {9, 4}, bilinear, true)});
  table.add("resample.edges", {resizing({{2, 3, 1, 2}}, {21, 1}, bilinear, true),
                               resizing({{2, 3, 1, 2}}, {5, 37}, bicubic),
                               resizing({{1, 2, 301}, float16, odd_pitch()}, {1000}, linear)});
  table.add("resample.volumes", {resizing({{1, 2, 3, 4, 5}}, {7, 3, 9}, trilinear)});
  table.add("resample.grids",
            {sampling({{2, 7, 8, 8}}, 150, GridSampleMode::bilinear),
             sampling({{2, 24, 4, 4}, bfloat16, channels_last}, 33, GridSampleMode::bicubic),
             sampling({{1, 2, 8, 8}}, 70, GridSampleMode::nearest)});
}

/// x [rows, in] times a weight that is stored [out, in], or else [in, out]. Between them and their
/// gradients, the operands take all the layouts.
Case linear_case(DType dtype, std::int64_t count, std::int64_t in, std::int64_t out,
                 bool is_transposed, const Values& values = units()) {
  const auto function = [](auto& x) { return linear(x[0], x[1], x[2]); };
  const auto expect = [=](const Arrays& x) {
    return Arrays{function(x), matmul(x[3], x[1]), matmul(x[3].T(), x[0]), sum(x[3], 0)};
  };
  return {differentiated("linear", 3, function, expect),
          {{{count, in}, dtype, dense(), values},
           {{out, in}, dtype, is_transposed ? transposed() : dense()},
           {{out}, dtype},
           {{count, out}, dtype, dense(), values}}};
}

void add_products(Table& table) {
  for (const DType dtype : float_dtypes) {
    table.add(name("matmul_gradient", dtype, "layouts"),
              {linear_case(dtype, 150, 136, 72, false), linear_case(dtype, 150, 136, 72, true)});
  }
  // A weight's gradient sums over all the tokens, into few tiles.
  table.add("matmul_gradient_float32.long_sums", {linear_case(float32, 5001, 12, 7, false)});
  table.add("matmul_gradient_bfloat16.long_sums",
            {linear_case(bfloat16, 20'000, 16, 8, false, whole_units())});
  table.add("matmul_gradient_bfloat16.large_sums",
            {linear_case(bfloat16, 4100, 264, 136, true, whole_units()),
             linear_case(bfloat16, 70, 64, 5001, false)});
}

}  // namespace

void add_gradients(Table& table) {
  add_norms(table);
  add_cross_entropy(table);
  add_scatters(table);
  add_resampling(table);
  add_products(table);
}

}  // namespace tenslet::cases
