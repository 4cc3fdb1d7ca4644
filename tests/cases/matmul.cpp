// Matrix products. The sizes stand on both sides of every switch between tiles and kernels.
#include <array>
#include <cmath>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

struct Size {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

using Sizes = std::initializer_list<Size>;

/// One way to multiply.
struct Mode {
  const char* family;
  DType dtype;
  Precision precision = Precision::exact;
};

constexpr Mode exact{"matmul_float32", float32};
constexpr Mode tf32{"matmul_tf32", float32, Precision::tf32};
constexpr Mode f16{"matmul_float16", float16};
constexpr Mode bf16{"matmul_bfloat16", bfloat16};

std::string name(const Mode& mode, std::string_view topic) {
  return fmt::format("{}.{}", mode.family, topic);
}

/// The layout of a linear layer's weight, with a pitch that suits every kernel.
Layout weight_layout() { return transposed(padded()); }

/// Over a long k, TF32's allowance would hide a dropped term, unless the operands fit it exactly.
Values values_for(const Mode& mode, std::int64_t k) {
  return mode.precision == Precision::tf32 && k > 100 ? whole_units() : units();
}

std::vector<Input> operands(const Mode& mode, Size size, const Layout& a = padded(),
                            const Layout& b = weight_layout()) {
  const Values values = values_for(mode, size.k);
  const bool is_big = size.m * size.n * size.k > 1'000'000;
  return {{{size.m, size.k}, mode.dtype, a, is_big ? few_rows(values) : values},
          {{size.k, size.n}, mode.dtype, b, is_big ? few_columns(values) : values}};
}

std::vector<Input> with(std::vector<Input> inputs, const std::vector<Input>& more) {
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

Program product(const Mode& mode) {
  return {"matmul", [=](auto& x) { return matmul(x[0], x[1], mode.precision); }};
}

Program scaled_product(const Mode& mode, float alpha, float beta) {
  return {fmt::format("gemm alpha={} beta={}", alpha, beta), [=](auto& x) {
            gemm(x[0], x[1], x[2], alpha, beta, mode.precision);
            return x[2];
          }};
}

/// Through gemm, so that the output has guard bands on every side.
Case guarded(const Mode& mode, Size size, const Layout& a = padded(),
             const Layout& b = weight_layout()) {
  const Input c{{size.m, size.n}, mode.dtype, padded(), constant(not_a_number), true};
  return {scaled_product(mode, 1, 0), with(operands(mode, size, a, b), {c})};
}

Cases sweep(const Mode& mode, Sizes sizes, const Layout& a = padded(),
            const Layout& b = weight_layout()) {
  Cases cases;
  for (const Size size : sizes) cases.push_back(guarded(mode, size, a, b));
  return cases;
}

void add_sizes(Table& table, const Mode& mode) {
  Cases few_rows;
  for (const std::int64_t m : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17}) {
    few_rows.push_back(guarded(mode, {m, 203, 136}));
    if (m % 4 == 1) few_rows.push_back(guarded(mode, {m, 1, 1031}));
  }
  for (const Size size : Sizes{{1, 200, 264}, {7, 200, 264}, {200, 5, 264}}) {
    few_rows.push_back(guarded(mode, size, padded(), padded()));
  }
  table.add(name(mode, "few_rows"), few_rows);

  Cases rows;
  for (const std::int64_t m : {31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257}) {
    rows.push_back(guarded(mode, {m, 72, 80}));
  }
  table.add(name(mode, "rows"), rows);

  Cases columns;
  for (const std::int64_t edge : {1, 4, 8, 16, 32, 64, 128, 256}) {
    for (const std::int64_t n : {edge - 1, edge, edge + 1}) {
      if (n > 0) columns.push_back(guarded(mode, {130, n, 72}));
    }
  }
  table.add(name(mode, "columns"), columns);

  Cases depths;
  for (const std::int64_t k : {1,  2,  3,   4,   7,   8,   9,   15,  16,  17,  31,  32,  33,  63,
                               64, 65, 127, 128, 129, 192, 257, 448, 511, 512, 513, 577, 1025}) {
    depths.push_back(guarded(mode, {70, 40, k}));
  }
  table.add(name(mode, "depths"), depths);

  table.add(name(mode, "split_depths"),
            sweep(mode, {{33, 40, 2049}, {64, 64, 4096}, {70, 130, 4100}, {20, 9, 20'001}}));
}

void add_layouts(Table& table, const Mode& mode) {
  const Sizes sizes = {{3, 70, 130}, {136, 200, 72}, {129, 67, 601}};
  table.add(name(mode, "a_by_b"), sweep(mode, sizes, padded(), padded()));
  table.add(name(mode, "at_by_b"), sweep(mode, sizes, weight_layout(), padded()));
  table.add(name(mode, "at_by_bt"), sweep(mode, sizes, weight_layout(), weight_layout()));

  const auto add_views = [&](const char* topic, const std::vector<std::array<Layout, 2>>& pairs) {
    Cases cases;
    for (const auto& [a, b] : pairs) {
      cases.push_back({product(mode), operands(mode, {72, 88, 104}, a, b)});
    }
    cases.push_back({product(mode), operands(mode, {2, 45, 77}, pairs[0][0], pairs[0][1])});
    cases.push_back({product(mode), operands(mode, {131, 133, 67}, pairs[0][0], pairs[0][1])});
    table.add(name(mode, topic), cases);
  };
  add_views("misaligned", {{dense(), dense()},
                           {shifted(), transposed(shifted())},
                           {padded(), transposed(odd_pitch())},
                           {transposed(odd_pitch()), odd_pitch()}});
  add_views(
      "strided",
      {{stepped(), transposed(stepped())}, {repeated(0), repeated(1)}, {repeated(1), repeated(0)}});
}

void add_batches(Table& table, const Mode& mode) {
  const auto batched = [&](const Shape& a, const Shape& b, const Layout& layout = padded()) {
    return Case{product(mode), {{a, mode.dtype, layout}, {b, mode.dtype, transposed(layout)}}};
  };
  table.add(name(mode, "batches"),
            {batched({3, 70, 40}, {3, 40, 50}), batched({3, 70, 40}, {40, 50}),
             batched({70, 40}, {3, 40, 50}), batched({2, 3, 33, 40}, {2, 3, 40, 24}),
             batched({2, 1, 33, 40}, {3, 40, 24}), batched({2, 1, 3, 1, 20, 9}, {4, 1, 2, 9, 17}),
             batched({2, 3, 33, 40}, {2, 3, 40, 24}, transposed(padded(), 1, 2)),
             batched({5, 2, 72}, {5, 72, 40}), batched({3, 20, 2100}, {3, 2100, 24}),
             batched({300, 20, 16}, {300, 16, 24})});
  table.add(name(mode, "vectors"),
            {{product(mode), {{{72}, mode.dtype}, {{72}, mode.dtype}}},
             {product(mode), {{{72}, mode.dtype}, {{3, 72, 40}, mode.dtype}}},
             {product(mode), {{{3, 40, 72}, mode.dtype}, {{72}, mode.dtype}}},
             {product(mode),
              {{{3, 70'001}, mode.dtype, dense(), whole_units()},
               {{70'001}, mode.dtype, dense(), whole_units()}}}});
}

void add_outputs(Table& table, const Mode& mode) {
  const auto into = [&](Size size, DType dtype, const Layout& layout, float alpha, float beta) {
    const Values values = beta == 0 ? constant(not_a_number) : units(4);
    const Input c{{size.m, size.n}, dtype, layout, values, true};
    return Case{scaled_product(mode, alpha, beta), with(operands(mode, size), {c})};
  };
  const DType own = mode.dtype;
  const DType other = own == float32 ? bfloat16 : float32;
  const Size size{133, 75, 72};
  table.add(
      name(mode, "alpha_beta"),
      {into(size, own, padded(), -1.5F, 0), into(size, own, padded(), 0.3F, -2),
       into(size, own, padded(), 0, 0.5F), into(size, own, padded(), 1, 1),
       into({3, 75, 72}, own, padded(), 0.3F, -2), into({40, 24, 3000}, own, padded(), 0.3F, -2)});
  table.add(name(mode, "output_views"),
            {into(size, other, padded(), 1, 0), into({40, 24, 3000}, other, padded(), 1, 0),
             into(size, other, odd_pitch(), 2, 0.5F), into(size, own, shifted(), 1, 0),
             into(size, own, transposed(padded()), 2, 0.5F), into(size, own, stepped(), 2, 0.5F)});
}

/// The inputs are x [m, k], a weight [n, k], a bias [n], a residual [m, n] and a column [m, 1].
Case layer(const Mode& mode, const Program& program, Size size, const Layout& residual = dense()) {
  const double scale = 2 / std::sqrt(static_cast<double>(size.k));
  return {program,
          {{{size.m, size.k}, mode.dtype, padded(), few_rows(units())},
           {{size.n, size.k}, mode.dtype, padded(), few_rows(units(scale))},
           {{size.n}, mode.dtype},
           {{size.m, size.n}, mode.dtype, residual},
           {{size.m, 1}, mode.dtype}}};
}

Program biased_gelu() {
  return {"gelu(linear)", [](auto& x) { return gelu(linear(x[0], x[1], x[2])); }};
}

Program biased_residual() {
  return {"linear + residual", [](auto& x) { return linear(x[0], x[1], x[2]) + x[3]; }};
}

void add_epilogues(Table& table, const Mode& mode) {
  const Size ragged{133, 75, 72};
  const Size even{200, 136, 128};
  table.add(
      name(mode, "bias_gelu"),
      {layer(mode, biased_gelu(), ragged), layer(mode, biased_gelu(), even),
       layer(mode, biased_gelu(), {3, 136, 128}), layer(mode, biased_gelu(), {40, 24, 3000})});
  table.add(name(mode, "residual"),
            {layer(mode, biased_residual(), ragged), layer(mode, biased_residual(), even),
             layer(mode, biased_residual(), even, transposed(odd_pitch())),
             layer(mode, biased_residual(), {40, 24, 3000})});

  const Program column{"linear * column", [](auto& x) { return linear(x[0], x[1]) * x[4] + 0.5; }};
  const Program both{"linear and its tanh gelu", [](auto& x) {
                       const auto y = linear(x[0], x[1], x[2]);
                       return std::vector{y, gelu(y, Approximate::tanh)};
                     }};
  const Program gated{"two whole inputs",
                      [](auto& x) { return (linear(x[0], x[1]) + x[2]) * x[3]; }};
  const Input whole{{even.m, even.n}, mode.dtype};
  table.add(
      name(mode, "two_residuals"),
      {{gated, {{{even.m, even.k}, mode.dtype}, {{even.n, even.k}, mode.dtype}, whole, whole}}});
  const Program test{"linear > residual", [](auto& x) { return linear(x[0], x[1]) > x[3]; }};
  const Program chosen{
      "where", [](auto& x) { return where(x[3], linear(x[0], x[1], x[2]), -1).to(float32); }};
  const Shape batch{2, 67, 72};
  table.add(name(mode, "epilogues"), {layer(mode, column, ragged),
                                      layer(mode, both, even),
                                      layer(mode, test, ragged),
                                      {chosen,
                                       {{batch, mode.dtype},
                                        {{40, 72}, mode.dtype},
                                        {{40}, mode.dtype, stepped()},
                                        {{2, 67, 40}, bool_}}}});
}

/// As in a layer with a LoRA adapter, and in its gradient.
void add_second_products(Table& table, const Mode& mode) {
  const Program thin_last{"a b + c d",
                          [](auto& x) { return matmul(x[0], x[1]) + matmul(x[2], x[3]); }};
  const Program thin_first{"relu(c d + a b)", [](auto& x) {
                             const auto thin = matmul(x[2], x[3]);
                             return relu(thin + matmul(x[0], x[1]));
                           }};
  const auto both = [&](Size size, std::int64_t rank, const Layout& b, const Layout& d) {
    return with(operands(mode, size, padded(), b),
                operands(mode, {size.m, size.n, rank}, padded(), d));
  };
  table.add(name(mode, "second_product"),
            {{thin_last, both({133, 75, 72}, 16, weight_layout(), weight_layout())},
             {thin_first, both({200, 136, 128}, 72, padded(), padded())},
             {thin_last, both({3, 136, 3000}, 200, weight_layout(), weight_layout())},
             {thin_first, both({40, 24, 100}, 4, weight_layout(), padded())}});
}

/// Each has more tiles than two rounds of a card's multiprocessors take, or splits a long k.
void add_many_tiles(Table& table, const Mode& mode, Sizes sizes) {
  for (const Size size : sizes) {
    table.add(name(mode, fmt::format("large_{}x{}x{}", size.m, size.n, size.k)),
              {guarded(mode, size)});
  }
}

void add_big(Table& table) {
  for (const Mode& mode : {exact, bf16}) {
    table.add(name(mode, "blocks"),
              sweep(mode, {{1500, 1536, 384}, {128, 768, 3072}, {1, 1100, 1300}, {9, 1100, 1300}}));
  }
  add_many_tiles(table, bf16,
                 {{4100, 3000, 200}, {2048, 2048, 520}, {8192, 768, 1100}, {16, 4096, 4096}});
  add_many_tiles(table, f16, {{1, 4096, 4100}});
  add_many_tiles(table, tf32, {{2100, 2200, 200}});
  add_many_tiles(table, exact, {{2300, 1530, 200}});
  // Each takes another tile whose warps slice k.
  table.add(name(exact, "large_sliced"),
            sweep(exact, {{78, 2110, 530}, {125, 768, 770}, {1500, 380, 390}, {1020, 1020, 1030}}));
  add_many_tiles(table, bf16, {{3140, 4090, 2100}, {3060, 3060, 1100}, {1500, 4090, 200}});
  add_many_tiles(table, f16, {{6130, 500, 200}, {3060, 500, 200}, {1500, 1530, 200}});
  // The least sizes at which each of the wider tiles wins.
  for (const Size size : Sizes{{2300, 1530, 2100},
                               {1500, 2040, 520},
                               {2300, 760, 200},
                               {130, 6130, 520},
                               {1500, 250, 520},
                               {760, 760, 200},
                               {760, 380, 200}}) {
    const Input c{{size.m, size.n}, float16, padded(), units(4), true};
    table.add(name(f16, fmt::format("large_{}x{}x{}_variants", size.m, size.n, size.k)),
              {guarded(f16, size, weight_layout(), padded()),
               {scaled_product(f16, 1, 1), with(operands(f16, size), {c})}});
  }
  table.add(name(bf16, "large_narrow_tiles"),
            sweep(bf16, {{35'000, 16, 130}, {35'000, 30, 70}, {35'000, 96, 70}, {60, 70'000, 70}}));
  table.add(name(bf16, "large_gelu"), {layer(bf16, biased_gelu(), {1500, 1536, 384})});
  table.add(name(f16, "large_residual"), {layer(f16, biased_residual(), {8200, 384, 384})});
  table.add(name(bf16, "large_batches"),
            {{product(bf16),
              {{{70, 260, 72}, bfloat16, dense(), few_rows(units())},
               {{70, 72, 200}, bfloat16, transposed(), few_columns(units())}}}});
}

/// Each kernel reads what the one before has just written, as either operand or in its epilogue,
/// and a compiled plan reuses their memory. The values stay exact, so a race cannot hide.
void add_chains(Table& table, const Mode& mode) {
  const Program chain{"dependent products", [](auto& x) {
                        auto y = x[0];
                        for (int layer = 0; layer < 3; ++layer) {
                          const auto weight = sign(linear(x[1], x[2]) + layer);
                          const auto z = sign(linear(y, weight));
                          y = sign(linear(z, x[2]) + z);
                        }
                        return y;
                      }};
  const auto signs = [&](std::int64_t rows) {
    return Input{{rows, 128}, mode.dtype, dense(), few_rows(integers(-1, 1))};
  };
  table.add(name(mode, "chains"), {{chain, {signs(3), signs(128), signs(128)}},
                                   {chain, {signs(1100), signs(128), signs(128)}}});
}

void add_promises(Table& table) {
  const Input nearly_one{{128, 128}, float32, dense(), constant(1 + 0x1p-12)};
  const Input ones{{128, 128}, float32, dense(), constant(1)};
  const Program plain{"matmul", [](auto& x) { return matmul(x[0], x[1]); }};
  const Program scoped{"matmul in a TF32 scope",
                       [](auto& x) {
                         const SettingsScope scope(Precision::tf32);
                         return matmul(x[0], x[1]);
                       },
                       [](auto& x) { return matmul(x[0], x[1], Precision::tf32); }};
  const Program overriding{"exact matmul in a TF32 scope", [](auto& x) {
                             const SettingsScope scope(Precision::tf32);
                             return matmul(x[0], x[1], Precision::exact);
                           }};
  table.add("matmul.precision", {{plain, {nearly_one, ones}, Answer{{128.03125}}},
                                 {overriding, {nearly_one, ones}, Answer{{128.03125}}},
                                 {scoped, {nearly_one, ones}}});

  const auto filled = [](const Shape& shape, double value) {
    return Input{shape, float16, dense(), constant(value)};
  };
  table.add(
      "matmul.sums_in_float32",
      {{plain, {filled({40, 6000}, 1), filled({6000, 24}, 1)}, Answer{{6000}}},
       {plain, {filled({1, 6000}, 1), filled({6000, 24}, 1)}, Answer{{6000}}},
       {scaled_product(f16, 0x1p-10F, 0),
        {filled({40, 64}, 256), filled({64, 24}, 256), {{40, 24}, float16, dense(), {}, true}},
        Answer{{4096}}}});

  table.add("matmul.empty", {{plain, {{{2, 0}}, {{0, 3}}}, Answer{{0}}},
                             {plain, {{{0, 4}}, {{4, 3}}}},
                             {plain, {{{2, 4}}, {{4, 0}}}},
                             {plain, {{{0, 2, 4}}, {{4, 3}}}},
                             {biased_gelu(), {{{2, 0}}, {{3, 0}}, {{3}}}},
                             guarded(bf16, {2, 3, 0}),
                             {scaled_product(exact, 2, 0.5F),
                              {{{2, 0}}, {{0, 3}}, {{2, 3}, float32, padded(), {}, true}}}});

  const Program onto_itself{"gemm(a, a, a)", [](auto& x) {
                              gemm(x[0], x[0], x[0], 1, 0.5F);
                              return x[0];
                            }};
  const Program onto_part{"gemm into rows that overlap a", [](auto& x) {
                            gemm(x[0].slice(0, 0, 130), x[1], x[0].slice(0, 6));
                            return x[0];
                          }};
  for (const Mode& mode : {exact, bf16}) {
    const Input square{{136, 136}, mode.dtype, dense(), {}, true};
    table.add(name(mode, "overlap"),
              {{onto_itself, {square}}, {onto_part, {square, {{136, 136}, mode.dtype}}}});

    // A NaN or an infinity reaches its own row or column, and no other.
    const Values rare = sprinkled(sprinkled(units(), infinity, 0.002), not_a_number, 0.001);
    Cases special;
    for (const std::int64_t m : {5, 70}) {
      special.push_back(
          {plain,
           {{{m, 75}, mode.dtype, padded(), rare}, {{75, 90}, mode.dtype, weight_layout(), rare}}});
    }
    table.add(name(mode, "special_values"), special);

    table.add(
        name(mode, "70001_batches"),
        {{plain, {{{70'001, 2, 8}, mode.dtype}, {{70'001, 8, 3}, mode.dtype, transposed()}}}});
  }
}

}  // namespace

void add_matmul(Table& table) {
  for (const Mode& mode : {exact, tf32, f16, bf16}) {
    add_sizes(table, mode);
    add_layouts(table, mode);
  }
  // Batches and outputs are handled alike for operands of one width.
  for (const Mode& mode : {exact, tf32, bf16}) add_batches(table, mode);
  for (const Mode& mode : {exact, tf32, f16}) add_outputs(table, mode);
  for (const Mode& mode : {exact, f16, bf16}) add_epilogues(table, mode);
  for (const Mode& mode : {exact, bf16}) add_chains(table, mode);
  add_second_products(table, bf16);
  add_big(table);
  add_promises(table);
}

}  // namespace tenslet::cases
