// FP8: casts, quantizing and scaled products.
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include <tenslet/quantize.hpp>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

using reference::Array;

constexpr DType formats[] = {float8_e4m3, float8_e5m2};

/// The value of every code of a dtype of one or two bytes.
std::vector<double> every_value(DType dtype) {
  std::vector<double> values;
  for (std::uint32_t code = 0; code < 1U << 8 * size_of(dtype); ++code) {
    const auto bytes = std::bit_cast<std::array<std::byte, 4>>(code);
    values.push_back(reference::decode(bytes.data(), dtype));
  }
  return values;
}

/// Each tie between two codes, the numbers just beside it, and what lies past the ends.
std::vector<double> ties_of(DType format) {
  const std::vector<double> codes = every_value(format);
  std::vector<double> magnitudes{0, 1e-30, 17, 19, 464, 465, 61'440, 1e6, 0x1p63, 1e38, infinity};
  for (std::size_t code = 1; std::isfinite(codes[code]); ++code) {
    for (const double nudge : {0.0, 0x1p-22, -0x1p-22, 0x1p-40, -0x1p-40}) {
      magnitudes.push_back((codes[code - 1] + codes[code]) / 2 * (1 + nudge));
    }
  }
  std::vector<double> values{not_a_number};
  for (const double magnitude : magnitudes) values.insert(values.end(), {magnitude, -magnitude});
  return values;
}

Case cast(DType from, DType to, const std::vector<double>& values, const Layout& layout = dense()) {
  const Shape shape{std::ssize(values) / 136 + 1, 136};
  return {.program = {fmt::format("to {}", to_string(to)), [=](auto& x) { return x[0].to(to); }},
          .inputs = {{shape, from, layout, cycled(values)}},
          .signed_zeros = true};
}

void add_casts(Table& table, DType format) {
  Cases from_codes;
  Cases to_codes{cast(float16, format, every_value(float16)),
                 cast(bfloat16, format, every_value(bfloat16))};
  for (const DType other : {float32, float16, bfloat16, int32, bool_, float64, int64, uint8}) {
    from_codes.push_back(cast(format, other, every_value(format)));
    std::vector<double> values = ties_of(format);
    // The reference's doubles cannot hold the greatest int64.
    if (other == int64) std::erase_if(values, [](double value) { return value >= 0x1p63; });
    if (!reference::is_half(other)) to_codes.push_back(cast(other, format, values));
  }
  const DType twin = format == float8_e4m3 ? float8_e5m2 : float8_e4m3;
  from_codes.push_back(cast(format, twin, every_value(format)));
  table.add(name("fp8", format, "every_code"), from_codes);
  table.add(name("fp8", format, "every_half_and_tie"), to_codes);

  const Program overwrite{"copy_", [](auto& x) { return x[0].copy_(x[1]); }};
  Cases views;
  for (const Layout& layout : {shifted(), padded(), stepped(), transposed(padded())}) {
    views.push_back(cast(format, bfloat16, every_value(format), layout));
    views.push_back({overwrite, {{{67, 35}, format, layout, {}, true}, {{67, 35}, bfloat16}}});
  }
  const Program round_trip{"there and back",
                           [=](auto& x) { return x[0].to(format).to(float32) * 2; }};
  views.push_back({round_trip, {{{5, 131}, float32, dense(), magnitudes(-20, 20)}}});
  const Program total{"sum", [](auto& x) { return sum(x[0].to(float32), 1); }};
  views.push_back({total, {{{5, 1031}, format, padded()}}});
  table.add(name("fp8", format, "views_and_fusions"), views);
}

Tensors quantized(const Tensor& x, DType format, const Axes& axis) {
  const auto [data, scale] = quantize(x, format, axis);
  return {data, scale};
}

Arrays quantized(const Array& x, DType format, const Axes& axis) {
  const Array wide = x.to(float32);
  const Array peak = max(abs(wide), axis, axis.list().has_value());
  const Array scale = maximum(peak / reference::greatest(format), 0x1p-126);
  return {(wide / scale).to(format), scale};
}

Case quantizing(const Input& input, const Axes& axis, DType format = float8_e4m3) {
  const std::string label = fmt::format("quantize to {} along {}", to_string(format),
                                        axis.list() ? to_string(*axis.list()) : "all axes");
  return {{label, [=](auto& x) { return quantized(x[0], format, axis); }}, {input}};
}

/// Rows of very different sizes, each with its peak in another place.
Values uneven_rows() {
  return [plain = peaked(units(), -7)](const Place& place) {
    return std::ldexp(plain(place), static_cast<int>(place.row % 7) * 3 - 10);
  };
}

void add_quantizing(Table& table, DType dtype) {
  Cases rows;
  for (const std::int64_t length : {1, 7, 64, 131, 768, 3072, 8200, 40'003}) {
    rows.push_back(quantizing({{5, length}, dtype, dense(), uneven_rows()}, -1));
  }
  rows.push_back(quantizing({{3, 67, 384}, dtype, dense(), uneven_rows()}, -1, float8_e5m2));
  table.add(name("fp8_quantize", dtype, "rows"), rows);

  Cases others;
  for (const Axes& axis : {Axes(), Axes(0), Axes(1), Axes({0, 2})}) {
    others.push_back(quantizing({{3, 37, 72}, dtype, dense(), uneven_rows()}, axis));
  }
  others.push_back(quantizing({{300'007}, dtype, dense(), peaked(units(), 9)}, {}, float8_e5m2));
  for (const Layout& layout : {odd_pitch(), stepped(), transposed(), repeated(-1)}) {
    others.push_back(quantizing({{35, 67}, dtype, layout, uneven_rows()}, -1));
  }
  table.add(name("fp8_quantize", dtype, "axes_and_views"), others);
}

void add_fp8_extremes(Table& table) {
  Cases cases;
  for (const Values& values :
       {constant(0), units(1e-20), units(3e38), peaked(units(), 1000),
        sprinkled(units(), infinity, 0.01), sprinkled(units(), not_a_number, 0.01)}) {
    for (const Axes& axis : {Axes(), Axes(-1)}) {
      cases.push_back(quantizing({{9, 72}, float32, dense(), values}, axis));
    }
  }
  const Program known{"quantize_with_scale",
                      [](const Tensors& x) { return quantize_with_scale(x[0], x[1]).data; },
                      [](const Arrays& x) { return (x[0] / x[1]).to(float8_e4m3); }};
  cases.push_back({known, {{{9, 72}}, {{9, 1}, float32, dense(), magnitudes(-12, 4)}}});
  const Program back{"dequantize",
                     [](const Tensors& x) {
                       return dequantize({x[0], x[1]}, bfloat16);
                     },
                     [](const Arrays& x) { return (x[0].to(float32) * x[1]).to(bfloat16); }};
  for (const DType format : formats) {
    cases.push_back({back, {{{9, 72}, format, dense(), cycled(every_value(format))}, {{9, 1}}}});
  }
  table.add("fp8_quantize.extremes_and_known_scales", cases);
}

/// Compiled, each of these is one kernel.
void add_norms(Table& table, DType dtype) {
  const auto after = [](const char* label, bool keeps_result, auto norm) {
    return Program{label, [=](auto& x) {
                     const auto y = norm(x);
                     auto results = quantized(y, float8_e4m3, -1);
                     if (keeps_result) results.push_back(y);
                     return results;
                   }};
  };
  const auto layer = [](auto& x) { return layer_norm(x[0], x[1], x[2]); };
  const auto rms = [](auto& x) { return rms_norm(x[0], x[1]); };
  Cases cases;
  for (const std::int64_t length : {131, 768, 20'000}) {
    const std::vector<Input> inputs{
        {{2, 5, length}, dtype, dense(), uneven_rows()}, {{length}, dtype}, {{length}, dtype}};
    cases.push_back({after("layer_norm, quantize", false, layer), inputs});
    cases.push_back({after("layer_norm and its quantized rows", true, layer), inputs});
    if (length == 768) cases.push_back({after("rms_norm, quantize", false, rms), inputs});
  }
  table.add(name("fp8_quantize", dtype, "after_norms"), cases);
}

/// For inputs that start with a, b and their scales.
Tensor scaled(const Tensors& x, DType dtype) {
  return scaled_matmul({x[0], x[2]}, {x[1], x[3]}, dtype);
}

Array scaled(const Arrays& x, DType dtype) {
  return (matmul(x[0].to(float32), x[1].to(float32)) * x[2] * x[3]).to(dtype);
}

/// Tensor cores keep few bits of a sum of FP8 products. These operands' sums fit them over any
/// stretch that a kernel may leave to them, so the tolerance is float32's.
struct Factors {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Layout a_layout = padded();
  Layout b_layout = transposed(padded());
  DType a_format = float8_e4m3;
  DType b_format = float8_e4m3;
  Values values = k <= 128 ? units() : whole_units();

  std::vector<Input> inputs(const std::vector<Input>& more = {}) const {
    const bool is_big = m * n * k > 1'000'000;
    std::vector<Input> all{{{m, k}, a_format, a_layout, is_big ? few_rows(values) : values},
                           {{k, n}, b_format, b_layout, is_big ? few_columns(values) : values},
                           {{m, 1}},
                           {{n}, float32, dense(), units(0.25)}};
    all.insert(all.end(), more.begin(), more.end());
    return all;
  }
};

Case product(const std::vector<Input>& inputs, DType dtype) {
  return {{fmt::format("scaled_matmul into {}", to_string(dtype)),
           [=](auto& x) { return scaled(x, dtype); }},
          inputs};
}

Cases products(const std::vector<Factors>& sizes, DType dtype) {
  Cases cases;
  for (const Factors& factors : sizes) cases.push_back(product(factors.inputs(), dtype));
  return cases;
}

void add_products(Table& table) {
  const std::vector<Factors> sizes{{1, 200, 264},   {5, 203, 136},  {200, 3, 264},  {16, 72, 1},
                                   {64, 64, 128},   {65, 129, 31},  {130, 72, 129}, {257, 264, 512},
                                   {129, 67, 1025}, {70, 136, 3072}};
  table.add("matmul_fp8.sizes_into_bfloat16", products(sizes, bfloat16));
  table.add("matmul_fp8.sizes_into_float32", products(sizes, float32));

  // Sums of positive terms outgrow a tensor core's bits, unless they are carried over into f32.
  std::vector<Factors> deep{{130, 136, 16'384}, {2, 40, 16'384}, {33, 40, 70'001}};
  for (Factors& factors : deep) factors.values = integers(1, 3);
  table.add("matmul_fp8.long_sums", products(deep, float32));

  std::vector<Factors> mixed;
  for (const DType a : formats) {
    for (const DType b : formats) {
      mixed.push_back({.m = 136, .n = 200, .k = 112, .a_format = a, .b_format = b});
      mixed.push_back({.m = 2, .n = 40, .k = 272, .a_format = a, .b_format = b});
    }
  }
  table.add("matmul_fp8.formats", products(mixed, float16));

  table.add("matmul_fp8.layouts", products({{136, 200, 72, padded(), padded()},
                                            {3, 70, 130, padded(), padded()},
                                            {129, 67, 601, transposed(padded()), padded()},
                                            {131, 133, 67, dense(), transposed()},
                                            {72, 88, 104, shifted(), transposed(odd_pitch())},
                                            {72, 88, 104, stepped(), repeated(1)}},
                                           bfloat16));

  Cases batches;
  const Input a{{3, 70, 48}, float8_e4m3};
  const Input b{{3, 48, 56}, float8_e4m3, transposed()};
  batches.push_back(product({a, b, {{3, 70, 1}}, {{3, 1, 56}}}, bfloat16));
  batches.push_back(product({a, {{48, 56}, float8_e4m3, transposed()}, {{}}, {{}}}, bfloat16));
  table.add("matmul_fp8.batches", batches);

  // With k = 1 every code, NaN too, meets every other, and no sum is rounded.
  Cases codes;
  for (const DType format : formats) {
    std::vector<double> values = every_value(format);
    std::erase_if(values, [](double value) { return std::isinf(value); });
    const auto count = std::ssize(values);
    codes.push_back(product(
        Factors{count, count, 1, padded(), transposed(padded()), format, format, listed(values)}
            .inputs(),
        float32));
  }
  table.add("matmul_fp8.every_code", codes);
}

void add_epilogues(Table& table) {
  const Program layer{
      "scaled_linear",
      [](const Tensors& x) {
        return scaled_linear({x[0], x[2]}, {x[1].T(), x[3].unsqueeze(1)}, x[4], bfloat16);
      },
      [](const Arrays& x) { return (scaled(x, float32) + x[4]).to(bfloat16); }};
  const Program residual{"scaled_matmul + bias + residual",
                         [](auto& x) { return (scaled(x, float32) + x[4] + x[5]).to(bfloat16); }};
  const Program hidden{"gelu(scaled_matmul + bias) into FP8", [](auto& x) {
                         // A half between them allows for GELU's cheap form.
                         const auto y = gelu(scaled(x, float32) + x[4]).to(float16);
                         return (y * x[5]).to(float8_e4m3);
                       }};
  Cases fused;
  Cases narrow;
  for (const Factors& size :
       std::vector<Factors>{{257, 272, 384}, {130, 75, 100}, {1, 272, 384}, {130, 144, 1536}}) {
    const Input bias{{size.n}, bfloat16};
    fused.push_back({layer, size.inputs({bias})});
    fused.push_back({residual, size.inputs({bias, {{size.m, size.n}, bfloat16}})});
    narrow.push_back({hidden, size.inputs({bias, {{}, float32, dense(), constant(37)}})});
    narrow.push_back(product(size.inputs(), float8_e5m2));
  }
  const Program from_halves{"linear into FP8",
                            [](auto& x) { return linear(x[0], x[1]).to(float8_e4m3); }};
  narrow.push_back({from_halves, {{{130, 72}, bfloat16}, {{144, 72}, bfloat16}}});
  table.add("matmul_fp8.epilogues", fused);
  table.add("matmul_fp8.fp8_outputs", narrow);
}

}  // namespace

void add_fp8(Table& table) {
  for (const DType format : formats) add_casts(table, format);
  for (const DType dtype : {float32, bfloat16}) {
    add_quantizing(table, dtype);
    add_norms(table, dtype);
  }
  add_fp8_extremes(table);
  add_products(table);
  add_epilogues(table);
}

}  // namespace tenslet::cases
