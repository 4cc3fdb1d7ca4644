// Sum, mean, max, min and argmax, and the reductions that are made of them.
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

enum class Kind : std::uint8_t { sum, mean, max, min, argmax };

constexpr Kind kinds[] = {Kind::sum, Kind::mean, Kind::max, Kind::min, Kind::argmax};
constexpr const char* kind_names[] = {"sum", "mean", "max", "min", "argmax"};

const char* to_string(Kind kind) { return kind_names[static_cast<int>(kind)]; }

Program reducing(Kind kind, const Axes& axes = {}, bool keepdims = false) {
  const std::string over = axes.list() ? tenslet::to_string(*axes.list()) : "all";
  return {fmt::format("{} over {}", to_string(kind), over), [=](auto& x) {
            if (kind == Kind::sum) return sum(x[0], axes, keepdims);
            if (kind == Kind::mean) return mean(x[0], axes, keepdims);
            if (kind == Kind::max) return max(x[0], axes, keepdims);
            if (kind == Kind::min) return min(x[0], axes, keepdims);
            return argmax(x[0], axes, keepdims);
          }};
}

/// Values on which one element more or less changes the answer.
Values telling_values(Kind kind, DType dtype, std::int64_t length) {
  if (kind == Kind::sum || kind == Kind::mean) {
    if (dtype == bool_) return integers(0, 1);
    return length > 2000 || is_integer(dtype) ? whole_units() : units();
  }
  if (dtype == bool_) return kind == Kind::min ? peaked(constant(1), 0) : peaked(constant(0), 1);
  // All on one side of zero, which must not pass for the identity.
  return kind == Kind::min ? peaked(uniform(3, 99), 2) : peaked(uniform(-99, -3), -2);
}

Case rows(Kind kind, DType dtype, const Shape& shape, const Layout& layout = dense()) {
  return {reducing(kind, -1), {{shape, dtype, layout, telling_values(kind, dtype, shape[-1])}}};
}

Case over(Kind kind, DType dtype, const Shape& shape, const Axes& axes,
          const Layout& layout = dense(), bool keepdims = false) {
  const bool adds = kind == Kind::sum || kind == Kind::mean;
  const Values values = adds ? whole_units() : uniform(-1000, 1000);
  return {reducing(kind, axes, keepdims), {{shape, dtype, layout, values}}};
}

/// Every way to lay the work out. Kinds and dtypes share those ways, so a few of them sweep these.
void add_shapes(Table& table, Kind kind, DType dtype) {
  Cases short_rows;
  for (const std::int64_t length : {1, 2, 3, 7, 8, 9, 31, 32, 33, 127, 128, 129, 255, 256, 257}) {
    short_rows.push_back(rows(kind, dtype, {67, length}));
  }
  short_rows.push_back(rows(kind, dtype, {70'001, 3}));
  table.add(name(to_string(kind), dtype, "short_rows"), short_rows);

  Cases long_rows;
  for (const std::int64_t length : {1023, 1024, 1025, 4095, 4096, 4097, 16'385, 50'257}) {
    long_rows.push_back(rows(kind, dtype, {3, length}));
  }
  long_rows.push_back(rows(kind, dtype, {300, 1032}));
  long_rows.push_back(rows(kind, dtype, {1'000'003}));
  table.add(name(to_string(kind), dtype, "long_rows"), long_rows);

  table.add(name(to_string(kind), dtype, "axes"),
            {over(kind, dtype, {3, 70'001}, 0), over(kind, dtype, {131, 264}, 0),
             over(kind, dtype, {50'257, 3}, 0), over(kind, dtype, {4097, 40}, 0),
             over(kind, dtype, {5, 129, 33}, 1, dense(), true),
             over(kind, dtype, {5, 12, 33}, {2, 0}), over(kind, dtype, {3, 5, 7, 9}, {1, -1}),
             over(kind, dtype, {3, 5, 7, 9}, {0, 2}, dense(), true),
             over(kind, dtype, {37, 5, 131}, {}), over(kind, dtype, {}, {})});

  Cases views;
  for (const Layout& layout : every_layout()) views.push_back(rows(kind, dtype, {35, 136}, layout));
  views.push_back(over(kind, dtype, {135, 72}, 0, odd_pitch()));
  views.push_back(over(kind, dtype, {135, 300}, {}, transposed(padded())));
  views.push_back(over(kind, dtype, {5, 6, 7}, {1, 2}, column_major()));
  table.add(name(to_string(kind), dtype, "views"), views);
}

void add_kinds(Table& table, DType dtype) {
  Cases cases;
  for (const Kind kind : kinds) {
    cases.push_back(rows(kind, dtype, {67, 131}));
    cases.push_back(over(kind, dtype, {5003, 8}, 0));
    if (!is_float(dtype)) continue;
    for (const double special : {not_a_number, infinity, -infinity}) {
      cases.push_back(
          {reducing(kind, -1), {{{67, 131}, dtype, dense(), peaked(units(), special)}}});
      cases.push_back({reducing(kind, 0),
                       {{{5003, 8}, dtype, dense(), sprinkled(whole_units(), special, 0.0003)}}});
    }
    cases.push_back({reducing(kind, -1), {{{67, 131}, dtype, dense(), constant(-infinity)}}});
  }
  table.add(name("reduce", dtype, "kinds"), cases);
}

void add_products_and_truths(Table& table) {
  const auto product = [](int axis) {
    return Program("prod", [=](auto& x) { return prod(x[0], axis); });
  };
  const Values signs = sprinkled(constant(1), -1, 0.5);
  table.add("reduce.prod",
            {{product(1), {{{67, 21}, float32}}},
             {product(0), {{{5003, 8}, bfloat16, dense(), sprinkled(signs, 2, 0.002)}}},
             {product(1), {{{2, 70'001}, int32, dense(), peaked(signs, 0x1p30)}}},
             {product(1), {{{3, 0}}}, Answer{{1}}}});

  const Program truths{"any, all", [](auto& x) { return std::vector{any(x[0], 1), all(x[0], 1)}; }};
  table.add("reduce.any_all",
            {{truths, {{{67, 131}, bool_, dense(), sprinkled(constant(0), 1, 0.005)}}},
             {truths, {{{67, 131}, float32, dense(), sprinkled(constant(not_a_number), 0, 0.005)}}},
             {truths, {{{3, 0}}}}});

  const Program least{"argmin", [](auto& x) { return argmin(x[0], 1); }};
  table.add(
      "reduce.argmin",
      {{least, {{{67, 131}, float32, dense(), sprinkled(whole_units(), not_a_number, 0.005)}}},
       {least, {{{67, 131}, int32, dense(), peaked(whole_units(), -0x1p31)}}}});
}

void add_fused(Table& table, DType dtype) {
  const Program squares{"sum of squares", [](auto& x) { return sum(x[0] * x[0], -1); }};
  const Program pooled{"masked mean", [](auto& x) {
                         return sum(where(x[1], x[0], 0), 1) / maximum(sum(x[1], 1), 1);
                       }};
  const Program widened{"sum in float32", [](auto& x) { return sum(x[0].to(float32)); }};
  const Program counted{"count", [](auto& x) { return sum(x[0] > 0, 0); }};
  const Program centred{"x - max|x|", [](auto& x) { return x[0] - max(abs(x[0]), -1, true); }};
  table.add(name("reduce", dtype, "fused"),
            {{squares, {{{35, 384}, dtype}}},
             {pooled, {{{3, 17, 72}, dtype}, {{3, 17, 1}, bool_}}},
             {widened, {{{300'007}, dtype, dense(), whole_units()}}},
             {counted, {{{300, 35}, dtype}}},
             {centred, {{{35, 131}, dtype}}}});
}

void add_promises(Table& table) {
  const Input with_nans{{4}, float32, dense(), listed({5, not_a_number, 9, not_a_number})};
  const auto filled = [](std::int64_t count, DType dtype, double value) {
    return Input{{count}, dtype, dense(), constant(value)};
  };
  table.add("reduce.known_answers",
            {{reducing(Kind::max), {with_nans}, Answer{{not_a_number}}},
             {reducing(Kind::argmax), {with_nans}, Answer{{1}}},
             {reducing(Kind::argmax), {filled(100'003, float32, 7)}, Answer{{0}}},
             {reducing(Kind::argmax), {{{2}, float32, dense(), listed({-0.0, 0.0})}}, Answer{{0}}},
             {reducing(Kind::sum), {filled(6000, float16, 1)}, Answer{{6000}}},
             {reducing(Kind::mean), {filled(200, float16, 60'000)}, Answer{{60'000}}},
             {reducing(Kind::sum), {filled(3, int32, 0x1p30)}, Answer{{3 * 0x1p30}}},
             {reducing(Kind::max), {filled(3, int32, -0x1p31)}, Answer{{-0x1p31}}},
             {reducing(Kind::argmax),
              {{{2}, int32, dense(), listed({0x1p24, 0x1p24 + 1})}},
              Answer{{1}}}});

  table.add("reduce.empty", {{reducing(Kind::sum, 1), {{{3, 0}}}, Answer{{0}}},
                             {reducing(Kind::sum), {{{0}, int32}}, Answer{{0}}},
                             {reducing(Kind::mean, 0), {{{0, 3}}}, Answer{{not_a_number}}},
                             {reducing(Kind::max, 1), {{{0, 3}}}},
                             {reducing(Kind::argmax, 1, true), {{{0, 3}}}}});

  // Added one at a time, float32 ones stop counting at 2^24.
  const auto many_ones = [&](const Shape& shape) {
    return Case{
        {"sum of 2^25 ones", [=](auto& x) { return sum(x[0].expand(shape), 0).reshape({-1}); },
         [](auto& x) { return x[0] * 0x1p25; }},
        {filled(shape[1], float32, 1)}};
  };
  table.add("reduce.does_not_stall", {many_ones({1 << 25, 1}), many_ones({1 << 25, 2})});
}

}  // namespace

void add_reductions(Table& table) {
  add_shapes(table, Kind::sum, float32);
  add_shapes(table, Kind::argmax, bfloat16);
  add_shapes(table, Kind::mean, float16);
  add_shapes(table, Kind::min, int32);
  for (const DType dtype : arithmetic_dtypes) add_kinds(table, dtype);
  for (const DType dtype : float_dtypes) add_fused(table, dtype);
  add_products_and_truths(table);
  add_promises(table);
}

}  // namespace tenslet::cases
