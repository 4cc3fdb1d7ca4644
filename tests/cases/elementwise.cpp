// Operations that work element by element, and creation.
#include <cmath>

#include <tenslet/math.hpp>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

using Programs = std::vector<Program>;

/// Where functions overflow, underflow, tie, or leave their domain.
std::vector<double> special_values(DType dtype) {
  if (dtype == bool_) return {0, 1};
  if (dtype == int32) return {0, 1, -1, 2, -3, 46'341, 65'536, 16'777'217, 0x1p31 - 1, -0x1p31};
  std::vector<double> values{not_a_number};
  for (const double magnitude : {0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 11.0, 14.0, 87.0, 100.0, 1e-4,
                                 0x1p-24, 1e-30, 1e-40, 8'388'607.5, 1e10, infinity}) {
    values.insert(values.end(), {magnitude, -magnitude});
  }
  values.insert(values.end(), {reference::greatest(dtype), -reference::greatest(dtype)});
  return values;
}

/// Special values in the first row, and then ordinary ones, both near zero and far from it.
Input all_sorts(DType dtype, const std::vector<double>& specials) {
  const Values rows[] = {cycled(specials), uniform(-1, 1), uniform(-8, 8), magnitudes(-20, 6)};
  const Values values = [=](const Place& place) { return rows[place.row % 4](place); };
  return {{8, 257}, dtype, dense(), values};
}

/// Every pair of special values, and then ordinary pairs.
std::vector<Input> all_pairs(DType dtype) {
  const std::vector<double> specials = special_values(dtype);
  const auto count = std::ssize(specials);
  const auto operand = [=](bool is_first) {
    return [=](const Place& place) {
      if (place.row < count) return specials[is_first ? place.row : place.column];
      return dtype == bool_ ? std::floor(2 * place.random()) : 16 * place.random() - 8;
    };
  };
  return {{{2 * count, count}, dtype, dense(), operand(true)},
          {{2 * count, count}, dtype, dense(), operand(false)}};
}

Cases each(const Programs& programs, const std::vector<Input>& inputs) {
  Cases cases;
  for (const Program& program : programs) {
    cases.push_back({.program = program, .inputs = inputs, .meets_subnormals = true});
  }
  return cases;
}

void add_unary(Table& table, DType dtype) {
  std::vector<double> specials = special_values(dtype);
  const Input input = all_sorts(dtype, specials);

  Cases exact = each({{"abs", [](auto& x) { return abs(x[0]); }},
                      {"sign", [](auto& x) { return sign(x[0]); }},
                      {"relu", [](auto& x) { return relu(x[0]); }},
                      {"floor", [](auto& x) { return floor(x[0]); }},
                      {"ceil", [](auto& x) { return ceil(x[0]); }},
                      {"trunc", [](auto& x) { return trunc(x[0]); }},
                      {"round", [](auto& x) { return round(x[0]); }},
                      {"isnan", [](auto& x) { return isnan(x[0]); }},
                      {"isfinite", [](auto& x) { return isfinite(x[0]); }},
                      {"logical_not", [](auto& x) { return logical_not(x[0]); }}},
                     {input});
  if (dtype != bool_) exact.push_back({{"negate", [](auto& x) { return -x[0]; }}, {input}});
  for (Case& test : exact) {
    test.launches = is_float(dtype);
    test.signed_zeros = test.program.label != "sign" && test.program.label != "relu";
  }
  table.add(name("unary", dtype, "exact"), exact);
  if (dtype == bool_) return;

  table.add(name("unary", dtype, "functions"),
            each({{"exp", [](auto& x) { return exp(x[0]); }},
                  {"log", [](auto& x) { return log(x[0]); }},
                  {"sqrt", [](auto& x) { return sqrt(x[0]); }},
                  {"rsqrt", [](auto& x) { return rsqrt(x[0]); }},
                  {"sin", [](auto& x) { return sin(x[0]); }},
                  {"cos", [](auto& x) { return cos(x[0]); }},
                  {"tanh", [](auto& x) { return tanh(x[0]); }},
                  {"erf", [](auto& x) { return erf(x[0]); }},
                  {"sigmoid", [](auto& x) { return sigmoid(x[0]); }}},
                 {input}));

  // At minus infinity these are infinity times zero, for which both NaN and -0 are in use.
  std::erase_if(specials, [=](double x) { return reference::stored(x, dtype) == -infinity; });
  table.add(name("unary", dtype, "activations"),
            each({{"silu", [](auto& x) { return silu(x[0]); }},
                  {"gelu", [](auto& x) { return gelu(x[0]); }},
                  {"tanh gelu", [](auto& x) { return gelu(x[0], Approximate::tanh); }}},
                 {all_sorts(dtype, specials)}));
}

void add_binary(Table& table, DType dtype) {
  Programs arithmetic{{"add", [](auto& x) { return x[0] + x[1]; }},
                      {"multiply", [](auto& x) { return x[0] * x[1]; }},
                      {"divide", [](auto& x) { return x[0] / x[1]; }},
                      {"maximum", [](auto& x) { return maximum(x[0], x[1]); }},
                      {"minimum", [](auto& x) { return minimum(x[0], x[1]); }}};
  if (dtype != bool_) arithmetic.emplace_back("subtract", [](auto& x) { return x[0] - x[1]; });
  if (is_float(dtype)) arithmetic.emplace_back("pow", [](auto& x) { return pow(x[0], x[1]); });
  table.add(name("binary", dtype, "arithmetic"), each(arithmetic, all_pairs(dtype)));

  table.add(name("binary", dtype, "comparisons"),
            each({{"==", [](auto& x) { return x[0] == x[1]; }},
                  {"!=", [](auto& x) { return x[0] != x[1]; }},
                  {"<", [](auto& x) { return x[0] < x[1]; }},
                  {"<=", [](auto& x) { return x[0] <= x[1]; }},
                  {">", [](auto& x) { return x[0] > x[1]; }},
                  {">=", [](auto& x) { return x[0] >= x[1]; }},
                  {"logical_and", [](auto& x) { return logical_and(x[0], x[1]); }},
                  {"logical_or", [](auto& x) { return logical_or(x[0], x[1]); }}},
                 all_pairs(dtype)));

  const Input x_input = all_sorts(dtype, special_values(dtype));
  table.add(name("ternary", dtype, "where_clamp"),
            {{{"where", [](auto& x) { return where(x[0], x[1], x[2]); }},
              {{{8, 257}, bool_}, x_input, x_input}},
             {{"clamp", [](auto& x) { return clamp(x[0], x[1], x[2]); }},
              {x_input, {{257}, dtype}, {{8, 1}, dtype}}}});
}

/// These are computed in float32 whatever the dtype, so one half stands for both.
void add_rarer_functions(Table& table, DType dtype) {
  std::vector<double> specials = special_values(dtype);
  specials.insert(specials.end(), {-0.999, 0.69, -0.69, 0.71, -0.71, 88.5});
  Cases cases = each({{"expm1", [](auto& x) { return expm1(x[0]); }},
                      {"log1p", [](auto& x) { return log1p(x[0]); }}},
                     {all_sorts(dtype, specials)});
  const Cases pairs = each({{"atan2", [](auto& x) { return atan2(x[0], x[1]); }},
                            {"fmod", [](auto& x) { return fmod(x[0], x[1]); }},
                            {"remainder", [](auto& x) { return remainder(x[0], x[1]); }},
                            {"floor_divide", [](auto& x) { return floor_divide(x[0], x[1]); }}},
                           all_pairs(dtype));
  cases.insert(cases.end(), pairs.begin(), pairs.end());
  for (Case& test : cases) test.signed_zeros = test.program.label != "floor_divide";
  table.add(name("binary", dtype, "rarer_functions"), cases);
}

void add_promotion(Table& table) {
  const Program add{"add", [](auto& x) { return x[0] + x[1]; }};
  Cases pairs;
  for (const DType a : arithmetic_dtypes) {
    for (const DType b : arithmetic_dtypes) {
      if (a < b) pairs.push_back({add, {{{5, 67}, a}, {{5, 67}, b}}});
    }
  }
  table.add("binary.promotion", pairs);

  const Programs numbers{{"x * 3", [](auto& x) { return x[0] * 3; }},
                         {"0.1 - x", [](auto& x) { return 0.1 - x[0]; }},
                         {"x / 7", [](auto& x) { return x[0] / 7; }},
                         {"pow(x, 2)", [](auto& x) { return pow(x[0], 2); }},
                         {"pow(2, x)", [](auto& x) { return pow(2, x[0]); }},
                         {"clamp", [](auto& x) { return clamp(x[0], -0.75, 2); }},
                         {"where", [](auto& x) { return where(x[0] > 0.75, 1, x[0]); }}};
  for (const DType dtype : {float32, float16, int32}) {
    table.add(name("binary", dtype, "numbers"), each(numbers, {{{5, 67}, dtype}}));
  }
}

void add_views(Table& table, DType dtype) {
  const Program add{"add", [](auto& x) { return x[0] + x[1]; }};
  Cases views;
  for (const Layout& layout : every_layout()) {
    views.push_back({add, {{{3, 67, 72}, dtype, layout}, {{3, 67, 72}, dtype}}});
  }
  const Shape ten_axes{2, 3, 2, 2, 3, 2, 2, 2, 2, 3};
  views.push_back({add, {{ten_axes, dtype, column_major()}, {ten_axes, dtype}}});
  views.push_back({add, {{{4, 1, 33, 1}, dtype}, {{5, 1, 7}, dtype, stepped()}}});
  table.add(name("binary", dtype, "views"), views);

  Cases lengths{{add, {{{}, dtype}, {{}, dtype}}},
                {add, {{{}, dtype}, {{40}, dtype}}},
                {add, {{{3, 0, 2}, dtype}, {{1, 2}, dtype}}}};
  for (const std::int64_t count : {0, 1, 2, 3, 7, 8, 9, 63, 64, 65, 1023, 1025, 4096, 70'001}) {
    lengths.push_back({add, {{{count}, dtype}, {{count}, dtype}}});
  }
  table.add(name("binary", dtype, "lengths"), lengths);

  const Program add_to{"+=", [](auto& x) { return x[0] += x[1]; }};
  Cases written;
  for (const Layout& layout : {dense(), shifted(), padded(), stepped(), transposed(odd_pitch())}) {
    written.push_back({add_to, {{{35, 67}, dtype, layout, {}, true}, {{35, 67}, dtype}}});
  }
  table.add(name("in_place", dtype, "views"), written);
}

void add_in_place(Table& table) {
  const Programs updates{{"-=", [](auto& x) { return x[0] -= x[1]; }},
                         {"*=", [](auto& x) { return x[0] *= x[1]; }},
                         {"/=", [](auto& x) { return x[0] /= x[1]; }},
                         {"*= 0.3", [](auto& x) { return x[0] *= 0.3; }}};
  for (const DType dtype : float_dtypes) {
    table.add(name("in_place", dtype, "operators"),
              each(updates, {{{5, 67}, dtype, padded(), {}, true}, {{67}, float32}}));
  }

  const Programs overlapping{{"a += a", [](auto& x) { return x[0] += x[0]; }},
                             {"a += a.T", [](auto& x) { return x[0] += x[0].T(); }},
                             {"a -= a[0]", [](auto& x) { return x[0] -= x[0].select(0, 0); }},
                             {"a[1:] += a[:-1]",
                              [](auto& x) {
                                x[0].slice(0, 1) += x[0].slice(0, 0, -1);
                                return x[0];
                              }},
                             {"a[:, ::2] *= a[:, 1::2]",
                              [](auto& x) {
                                x[0].slice(1, 0, 300, 2) *= x[0].slice(1, 1, 300, 2);
                                return x[0];
                              }},
                             {"a read before and after a write", [](auto& x) {
                                const auto before = x[0] * 2;
                                x[0] += 1;
                                return std::vector{before - x[0], x[0]};
                              }}};
  table.add("in_place.overlap", each(overlapping, {{{300, 300}, float32, dense(), {}, true}}));
}

/// Chains that `compile` fuses into one kernel.
void add_chains(Table& table, DType dtype) {
  const Programs chains{
      {"gated", [](auto& x) { return silu(x[0] + x[1]) * x[2] - 0.25; }},
      {"three outputs",
       [](auto& x) {
         const auto sum = x[0] + x[1];
         return std::vector{sum, tanh(sum) * x[2], x[0] < x[2]};
       }},
      {"through views", [](auto& x) { return (x[0] * x[1]).T().slice(0, 1) + exp(x[2]).T(); }},
      {"an explicit rounding", [](auto& x) { return x[0].to(bfloat16).to(float32) - x[0]; }}};
  table.add(name("chain", dtype, "fused"),
            each(chains, {{{35, 72}, dtype}, {{72}, dtype}, {{35, 1}, dtype}}));
}

/// `values` in row-major order, rounded into `dtype`.
reference::Array array_of(const Shape& shape, DType dtype, const Values& values) {
  return Sample({shape, dtype, dense(), values}, 0).array;
}

Case counting(double start, double stop, double step, DType dtype, std::int64_t count) {
  const Values steps = [=](const Place& at) {
    return start + step * static_cast<double>(at.column);
  };
  return {{fmt::format("arange({}, {}, {})", start, stop, step),
           [=](auto&) { return arange(start, stop, step, dtype); },
           [=](auto&) { return array_of({count}, dtype, steps); }}};
}

void add_creation(Table& table, DType dtype) {
  Cases cases;
  for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{5, 67}}) {
    const auto filled = [=](double value) {
      return [=](auto&) { return array_of(shape, dtype, constant(value)); };
    };
    const double value = is_float(dtype) ? -0.1 : 1;
    cases.push_back({{"zeros", [=](auto&) { return zeros(shape, dtype); }, filled(0)}});
    cases.push_back({{"ones", [=](auto&) { return ones(shape, dtype); }, filled(1)}});
    cases.push_back({{"full", [=](auto&) { return full(shape, value, dtype); }, filled(value)}});
  }
  if (dtype != bool_) {
    cases.push_back(counting(0, 5000, 1, dtype, 5000));
    cases.push_back(counting(10, -11, -3, dtype, 7));
    cases.push_back(counting(4, 4, 1, dtype, 0));
    cases.push_back({{"arange(3000)", [=](auto&) { return arange(3000, dtype); },
                      counting(0, 3000, 1, dtype, 3000).program.expect}});
  }
  if (is_float(dtype)) cases.push_back(counting(-1.5, 2, 0.25, dtype, 14));
  table.add(name("creation", dtype, "constants"), cases);
}

void add_promises(Table& table) {
  const Program tanh_gelu{"tanh gelu", [](auto& x) { return gelu(x[0], Approximate::tanh); }};
  table.add("unary.gelu_tails", {{.program = tanh_gelu,
                                  .inputs = {{{4}, float32, dense(), listed({-100, -14, 11, 100})}},
                                  .answer = Answer{{-0.0, -0.0, 11, 100}, 1e-30},
                                  .signed_zeros = true}});

  // One more than 65,535 blocks of 256 threads cover.
  const Program add_one{"+= 1", [](auto& x) { return x[0] += 1; }};
  table.add("in_place.16776961_elements",
            {{add_one, {{{16'776'961}, float32, dense(), whole_units(), true}}}});
}

}  // namespace

void add_elementwise(Table& table) {
  for (const DType dtype : arithmetic_dtypes) {
    add_unary(table, dtype);
    add_binary(table, dtype);
    add_creation(table, dtype);
  }
  // Addressing depends only on the width of an element.
  for (const DType dtype : {float32, bfloat16, bool_, int64}) add_views(table, dtype);
  for (const DType dtype : float_dtypes) add_chains(table, dtype);
  for (const DType dtype : {float32, bfloat16}) add_rarer_functions(table, dtype);
  add_creation(table, int64);
  add_promotion(table);
  add_in_place(table);
  add_promises(table);
}

}  // namespace tenslet::cases
