// Softmax, log softmax, layer norm and RMS norm.
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

/// Makes a case from its first input.
using Maker = Case (*)(const Input& x);

Program softmax_along(int axis) {
  return {fmt::format("softmax axis={}", axis), [=](auto& x) { return softmax(x[0], axis); }};
}

Program log_softmax_along(int axis) {
  return {fmt::format("log_softmax axis={}", axis),
          [=](auto& x) { return log_softmax(x[0], axis); }};
}

Input vector_for(const Input& x) { return {{x.shape[-1]}, x.dtype}; }

Case softmax_of(const Input& x) { return {softmax_along(-1), {x}}; }
Case log_softmax_of(const Input& x) { return {log_softmax_along(-1), {x}}; }

Case layer_norm_of(const Input& input) {
  return {{"layer_norm", [](auto& x) { return layer_norm(x[0], x[1], x[2]); }},
          {input, vector_for(input), vector_for(input)}};
}

Case rms_norm_of(const Input& input) {
  return {{"rms_norm", [](auto& x) { return rms_norm(x[0], x[1]); }}, {input, vector_for(input)}};
}

Case plain_norm_of(const Input& input) {
  return {{"layer_norm", [](auto& x) { return layer_norm(x[0]); }}, {input}};
}

struct Family {
  const char* name;
  Maker make;
  /// Those that go through every length and view. The others share their kernels' structure.
  std::vector<DType> swept;
};

/// A peak at either end of a row shows whether that end reached the row's statistics.
Input rows(DType dtype, const Shape& shape, const Layout& layout = dense()) {
  return {shape, dtype, layout, peaked(uniform(-3, 4), 12)};
}

void add_lengths(Table& table, const Family& family, DType dtype) {
  const auto add = [&](const char* topic, std::int64_t count, const std::vector<int>& lengths) {
    Cases cases;
    for (const int length : lengths) cases.push_back(family.make(rows(dtype, {count, length})));
    table.add(name(family.name, dtype, topic), cases);
  };
  add("short_rows", 35, {1, 2, 3, 8, 31, 32, 33, 127, 128, 129});
  add("middle_rows", 11, {255, 256, 257, 384, 768, 1023, 1024, 1025, 2048});
  add("long_rows", 3, {4095, 4096, 4097, 8192, 16'385, 32'768, 50'257, 65'544});
  table.add(name(family.name, dtype, "extremes"),
            {family.make(rows(dtype, {1'000'003})), family.make(rows(dtype, {70'001, 3})),
             family.make(rows(dtype, {0, 8})), family.make(rows(dtype, {3, 0}))});

  Cases views;
  for (const Layout& layout : every_layout()) {
    views.push_back(family.make(rows(dtype, {2, 9, 136}, layout)));
  }
  views.push_back(family.make(rows(dtype, {3, 5, 136}, transposed(dense(), 0, 1))));
  views.push_back(family.make(rows(dtype, {3, 50'257}, padded())));
  table.add(name(family.name, dtype, "views"), views);
}

/// Rows that are hard on the arithmetic, in a short kernel and in a long one.
void add_numbers(Table& table, const Family& family, DType dtype) {
  const bool is_softmax = std::string_view(family.name).ends_with("softmax");
  std::vector<Values> hard{uniform(-3, 4), constant(0), peaked(units(), not_a_number),
                           peaked(units(), infinity), units(60'000)};
  if (is_softmax) {
    hard.insert(hard.end(), {uniform(10'000, 10'010), uniform(-10'010, -10'000),
                             units(reference::greatest(dtype)), constant(-infinity),
                             constant(-reference::greatest(dtype)), peaked(constant(-infinity), 3),
                             sprinkled(units(), -infinity, 0.5)});
  } else {
    hard.insert(hard.end(), {integers(1000, 1016), units(1e-4)});
  }
  // Each sort has its own rows, so a row of NaN must not spread to its neighbours.
  const Values values = [=](const Place& place) { return hard[place.row / 3](place); };
  const std::int64_t count = 3 * std::ssize(hard);
  table.add(name(family.name, dtype, "hard_values"),
            {family.make({{count, 131}, dtype, dense(), values}),
             family.make({{count, 768}, dtype, dense(), values}),
             family.make({{count, 16'385}, dtype, dense(), values})});
}

void add_axes(Table& table, DType dtype) {
  table.add(name("softmax", dtype, "axes"), {{softmax_along(0), {rows(dtype, {131, 40})}},
                                             {softmax_along(1), {rows(dtype, {3, 33, 17})}},
                                             {log_softmax_along(-3), {rows(dtype, {5000, 2, 3})}}});
}

void add_norm_arguments(Table& table, DType dtype) {
  const Input input = rows(dtype, {9, 136});
  const Input wide{{136}, dtype == float32 ? bfloat16 : float32};
  table.add(
      name("norm", dtype, "arguments"),
      {plain_norm_of(input),
       {{"layer_norm, bias only", [](auto& x) { return layer_norm(x[0], {}, x[1], 0.5F); }},
        {input, wide}},
       {{"layer_norm, weight only", [](auto& x) { return layer_norm(x[0], x[1], {}, 1e-12F); }},
        {input, {{136}, dtype, stepped()}}},
       {layer_norm_of(input).program, {input, wide, {{136}, dtype, shifted()}}},
       {{"rms_norm, no weight", [](auto& x) { return rms_norm(x[0], {}, 0.5F); }}, {input}}});
}

void add_residuals(Table& table, DType dtype) {
  const Program after{"layer_norm(x + residual)",
                      [](auto& x) { return layer_norm(x[0] + x[1], x[2], x[3]); }};
  const Program kept{"x + residual and its layer_norm", [](auto& x) {
                       const auto sum = x[0] + x[1];
                       return std::vector{layer_norm(sum, x[2], x[3]), sum};
                     }};
  const Program root{"x + residual and its rms_norm", [](auto& x) {
                       const auto sum = x[0] + x[1];
                       return std::vector{sum, rms_norm(sum, x[2])};
                     }};
  const auto added = [&](const Program& program, const Shape& shape, const Shape& residual,
                         const Layout& layout = dense()) {
    const Input x = rows(dtype, shape);
    return Case{program, {x, {residual, dtype, layout}, vector_for(x), vector_for(x)}};
  };
  table.add(name("norm", dtype, "residual"),
            {added(after, {35, 384}, {35, 384}), added(kept, {35, 768}, {35, 768}),
             added(kept, {9, 131}, {9, 131}, odd_pitch()), added(after, {3, 9, 384}, {9, 384}),
             added(root, {9, 1024}, {9, 1024}), added(kept, {3, 70'001}, {3, 70'001})});
}

}  // namespace

void add_normalisation(Table& table) {
  const Family families[] = {{"softmax", softmax_of, {float32, bfloat16}},
                             {"log_softmax", log_softmax_of, {float16}},
                             {"layer_norm", layer_norm_of, {float32, bfloat16}},
                             {"rms_norm", rms_norm_of, {float16}}};
  for (const Family& family : families) {
    for (const DType dtype : family.swept) add_lengths(table, family, dtype);
    for (const DType dtype : float_dtypes) add_numbers(table, family, dtype);
  }
  for (const DType dtype : float_dtypes) {
    add_axes(table, dtype);
    add_norm_arguments(table, dtype);
    add_residuals(table, dtype);
  }

  Case offset = plain_norm_of({{4}, float32, dense(), listed({30'000, 30'002, 30'004, 30'006})});
  offset.answer = Answer{{-1.341639, -0.447213, 0.447213, 1.341639}, 2e-6};
  table.add("norm.variance_does_not_cancel", {offset});
}

}  // namespace tenslet::cases
