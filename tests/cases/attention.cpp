// Attention. Scores have a standard deviation of about 2, so that every key matters to some query.
#include "cases/attention.hpp"

#include <cmath>

namespace tenslet::cases {

Case attend(DType dtype, const AttentionProblem& problem) {
  const std::int64_t key_heads = problem.key_heads == 0 ? problem.heads : problem.key_heads;
  const std::int64_t value_dim = problem.value_dim == 0 ? problem.dim : problem.value_dim;
  const auto& [q, k, v] = problem.layouts;
  const Values keys = heavy_ends(problem.values, problem.keys);
  std::vector<Input> inputs{
      {{problem.batch, problem.heads, problem.queries, problem.dim}, dtype, q, problem.values},
      {{problem.batch, key_heads, problem.keys, problem.dim}, dtype, k, keys},
      {{problem.batch, key_heads, problem.keys, value_dim}, dtype, v}};
  if (problem.mask) inputs.push_back(*problem.mask);

  constexpr const char* corners[] = {"", " top_left", " bottom_right"};
  std::string label = fmt::format("attention{}", corners[static_cast<int>(problem.causal)]);
  if (problem.scale) label += fmt::format(" scale={}", *problem.scale);
  const auto function = [causal = problem.causal, scale = problem.scale](auto& x) {
    const auto mask = x.size() > 3 ? std::optional(x[3]) : std::nullopt;
    return attention(x[0], x[1], x[2], {.mask = mask, .causal = causal, .scale = scale});
  };
  return {{label, function}, inputs};
}

Input mask_of(const Shape& shape, DType dtype, double hidden, bool (*hides)(const Place&),
              const Layout& layout) {
  return {shape, dtype, layout, [=](const Place& place) {
            if (hides(place)) return hidden;
            return dtype == bool_ ? 1 : std::floor(64 * place.random()) / 8 - 4;
          }};
}

bool right_padding(const Place& place) {
  const std::int64_t lengths[] = {place.columns, 1, place.columns / 2};
  return place.column >= lengths[place.row % 3];
}

bool left_padding(const Place& place) { return place.column < place.columns - 9 - 70 * place.row; }

bool scattered(const Place& place) {
  if (place.row % 7 == 3) return true;
  if (place.row % 7 == 5) return place.column < place.columns - 3;
  return Place{place.row, place.column, place.columns, ~place.seed}.random() < 0.3;
}

namespace {

void add_sizes(Table& table, DType dtype) {
  const Lengths lengths = {{1, 1},     {1, 300},   {6, 40},    {40, 6},    {64, 64},  {65, 63},
                           {127, 129}, {128, 128}, {129, 127}, {257, 256}, {300, 1},  {40, 1500},
                           {1500, 40}, {129, 300}, {300, 129}, {300, 300}, {1, 1500}, {193, 641}};
  const std::pair<const char*, Causal> corners[] = {{"lengths", Causal::none},
                                                    {"top_left", Causal::top_left},
                                                    {"bottom_right", Causal::bottom_right}};
  for (const auto& [topic, causal] : corners) {
    Cases cases;
    for (const auto [queries, keys] : lengths) {
      cases.push_back(attend(dtype, {.queries = queries, .keys = keys, .causal = causal}));
    }
    table.add(name("attention", dtype, topic), cases);
  }

  const auto add_dims = [&](const char* topic, Lengths dims) {
    Cases cases;
    for (const auto [dim, value_dim] : dims) {
      cases.push_back(attend(dtype, {135, 300, dim, value_dim}));
    }
    table.add(name("attention", dtype, topic), cases);
  };
  add_dims("narrow_heads", {{1, 1}, {8, 8}, {20, 20}, {32, 32}});
  add_dims("middle_heads", {{40, 40}, {80, 80}, {96, 96}, {128, 128}});
  add_dims("wide_heads", {{160, 160}, {256, 256}, {255, 255}});
  add_dims("value_dims", {{64, 32}, {24, 136}, {192, 128}});

  Cases causal_dims;
  for (const std::int64_t dim : {32, 128, 256}) {
    causal_dims.push_back(
        attend(dtype, {.queries = 200, .keys = 330, .dim = dim, .causal = Causal::bottom_right}));
  }
  table.add(name("attention", dtype, "causal_heads"), causal_dims);

  table.add(name("attention", dtype, "grouped_heads"),
            {attend(dtype, {.queries = 40, .keys = 140, .batch = 2, .heads = 6, .key_heads = 2}),
             attend(dtype, {.queries = 130, .keys = 40, .batch = 3, .heads = 3, .key_heads = 1}),
             attend(dtype, {.queries = 1, .keys = 300, .batch = 2, .heads = 8, .key_heads = 2})});
}

Cases masked(DType dtype, DType mask_dtype, double hidden) {
  const auto under = [&](const Shape& shape, bool (*hides)(const Place&),
                         Causal causal = Causal::none, const Layout& layout = dense()) {
    return attend(dtype, {.queries = 133,
                          .keys = shape[-1] == 1 ? 140 : shape[-1],
                          .batch = 3,
                          .causal = causal,
                          .mask = mask_of(shape, mask_dtype, hidden, hides, layout)});
  };
  return {under({3, 1, 1, 40}, right_padding),
          under({3, 1, 1, 301}, right_padding),
          under({3, 1, 1, 304}, left_padding),
          under({3, 1, 1, 304}, left_padding, Causal::bottom_right),
          under({3, 2, 133, 272}, scattered),
          under({133, 141}, scattered, Causal::none, transposed(odd_pitch())),
          under({2, 133, 1}, [](const Place& place) { return place.row % 5 == 0; })};
}

void add_masks(Table& table, DType dtype) {
  table.add(name("attention", dtype, "bool_masks"), masked(dtype, bool_, 0));
  // Models hide keys with the least finite value too, and a row of only that is an average.
  Cases additive = masked(dtype, dtype, -infinity);
  for (Case& test : masked(dtype, dtype, -reference::greatest(dtype))) {
    test.program.label += " with the least finite mask";
    additive.push_back(test);
  }
  table.add(name("attention", dtype, "additive_masks"), additive);
}

/// As in decoding, where the keys of a few long heads are split and those of many are not.
void add_single_queries(Table& table, DType dtype) {
  Cases cases;
  for (const auto [dim, value_dim] : Lengths{{8, 8}, {40, 24}, {64, 128}, {256, 256}}) {
    cases.push_back(attend(dtype, {1, 77, dim, value_dim}));
    cases.push_back(attend(dtype, {1, 2500, dim, value_dim}));
  }
  cases.push_back(attend(dtype, {.queries = 1, .keys = 260, .batch = 12, .heads = 12}));
  cases.push_back(attend(dtype, {.queries = 1, .keys = 700, .heads = 8, .key_heads = 2}));
  cases.push_back(attend(dtype, {.queries = 1, .keys = 700, .heads = 11, .key_heads = 1}));
  for (const float scale : {0.0F, -0.125F}) {
    cases.push_back(attend(dtype, {.queries = 1, .keys = 1100, .scale = scale}));
  }
  cases.push_back(attend(dtype, {.queries = 1, .keys = 1100, .values = units(12)}));
  table.add(name("attention", dtype, "single_queries"), cases);

  cases.clear();
  const std::pair<DType, double> masks[] = {
      {bool_, 0}, {dtype, -infinity}, {dtype, -reference::greatest(dtype)}};
  for (const auto& [mask_dtype, hidden] : masks) {
    for (const std::int64_t keys : {90, 1100}) {
      const Input mask = mask_of({4, 2, 1, keys}, mask_dtype, hidden, scattered);
      cases.push_back(attend(dtype, {.queries = 1, .keys = keys, .batch = 4, .mask = mask}));
      cases.back().program.label += fmt::format(" hiding with {}", hidden);
    }
  }
  table.add(name("attention", dtype, "masked_single_queries"), cases);
}

void add_views(Table& table, DType dtype) {
  const Program packed{"attention of packed QKV", [](auto& x) {
                         const auto part = [&](int i) { return x[0].select(2, i).transpose(1, 2); };
                         const auto y = attention(part(0), part(1), part(2));
                         return y.transpose(1, 2).reshape({y.size(0), y.size(2), -1});
                       }};
  // The projection is exact, and has only just been written when attention reads it.
  const Program projected{"projection, attention and norm", [](auto& x) {
                            const auto qkv = sign(linear(x[0], x[1])).reshape({2, -1, 3, 2, 64});
                            const auto part = [&](int i) {
                              return qkv.select(2, i).transpose(1, 2);
                            };
                            const auto y = attention(part(0), part(1), part(2), {.scale = 0.25F});
                            return layer_norm(y.transpose(1, 2).reshape(x[0].shape()) + x[0]);
                          }};
  const Values signs = integers(-1, 1);
  table.add(
      name("attention", dtype, "in_a_block"),
      {{projected, {{{2, 140, 128}, dtype, dense(), signs}, {{384, 128}, dtype, dense(), signs}}}});
  table.add(name("attention", dtype, "packed"),
            {{packed, {{{2, 140, 3, 3, 64}, dtype, dense(), units(1.85)}}},
             {packed, {{{3, 37, 3, 12, 32}, dtype, dense(), units(1.85)}}}});

  const auto laid_out = [&](std::int64_t dim, const std::array<Layout, 3>& layouts) {
    return attend(dtype, {.queries = 70, .keys = 140, .dim = dim, .batch = 2, .layouts = layouts});
  };
  table.add(name("attention", dtype, "views"),
            {laid_out(20, {padded(), padded(), padded()}),
             laid_out(64, {shifted(), odd_pitch(), shifted()}),
             laid_out(64, {dense(), dense(), odd_pitch()}),
             laid_out(64, {stepped(), transposed(), column_major()}),
             laid_out(64, {repeated(2), repeated(0), repeated(1)})});
}

void add_numbers(Table& table, DType dtype) {
  Cases cases;
  for (const float scale : {0.0F, -0.125F, 1e-30F, 0.5F}) {
    cases.push_back(attend(dtype, {.queries = 70, .keys = 141, .scale = scale}));
    cases.push_back(
        attend(dtype, {.queries = 70, .keys = 141, .causal = Causal::top_left, .scale = scale}));
  }
  for (const float scale : {0.0F, -0.125F}) {
    const Input mask = mask_of({1, 2, 70, 144}, bool_, 0, scattered);
    cases.push_back(attend(dtype, {.queries = 70, .keys = 144, .scale = scale, .mask = mask}));
  }
  // Scores of hundreds, far past where exp overflows, and then all far below zero.
  cases.push_back(attend(dtype, {.queries = 70, .keys = 300, .values = units(12)}));
  cases.push_back(
      attend(dtype, {.queries = 70, .keys = 300, .scale = -1.0F, .values = uniform(2, 2.5)}));
  // Products past float16's range, which only the scale brings back.
  cases.push_back(
      attend(dtype, {.queries = 70, .keys = 300, .scale = 0x1p-17F, .values = units(240)}));
  table.add(name("attention", dtype, "scales"), cases);
}

/// More (batch, head, tile of queries) items than two rounds of a card's multiprocessors take.
void add_many_items(Table& table) {
  const auto add = [&](DType dtype, const char* topic, const AttentionProblem& problem) {
    table.add(name("attention", dtype, topic), {attend(dtype, problem)});
  };
  add(bfloat16, "large_items", {.queries = 130, .keys = 270, .batch = 6, .heads = 23});
  add(float16, "large_causal_items",
      {.queries = 390, .keys = 390, .batch = 3, .heads = 23, .causal = Causal::top_left});
  add(bfloat16, "large_wide_items",
      {.queries = 20, .keys = 270, .dim = 128, .batch = 9, .heads = 32, .key_heads = 4});
  add(float16, "large_padded_items",
      {.queries = 40,
       .keys = 264,
       .dim = 32,
       .batch = 34,
       .heads = 12,
       .mask = mask_of({34, 1, 1, 264}, bool_, 0, right_padding)});
  add(bfloat16, "large_empty_items",
      {.queries = 400, .keys = 135, .batch = 3, .heads = 23, .causal = Causal::bottom_right});
  // Sizes at which the tallest tiles win.
  add(float16, "large_tall_tiles", {.queries = 380, .keys = 250, .batch = 6, .heads = 33});
  for (const DType dtype : {float32, bfloat16}) {
    add(dtype, "large_even_tiles", {.queries = 250, .keys = 180, .batch = 2, .heads = 22});
  }
  add(bfloat16, "1500_by_1500", {.queries = 1500, .keys = 1500, .heads = 1});
  add(float32, "1500_by_1500",
      {.queries = 1500, .keys = 1500, .heads = 1, .causal = Causal::top_left});
  for (const DType dtype : {float32, bfloat16}) {
    add(dtype, "70001_heads", {.queries = 1, .keys = 2, .dim = 8, .heads = 70'001});
    add(dtype, "70001_batches", {.queries = 1, .keys = 2, .dim = 8, .batch = 70'001, .heads = 1});
  }
}

void add_promises(Table& table) {
  const auto corner = [](Causal causal, std::vector<double> answer) {
    Case test = attend(
        float32,
        {.queries = 2, .keys = 4, .dim = 1, .heads = 1, .causal = causal, .values = constant(0)});
    test.inputs[2].values = listed({1, 2, 3, 4});
    test.answer = Answer{std::move(answer), 1e-6};
    return test;
  };
  table.add("attention.corners",
            {corner(Causal::top_left, {1, 1.5}), corner(Causal::bottom_right, {2, 2.5})});

  Case without_keys = attend(float32, {3, 0});
  without_keys.answer = Answer{{0}};
  table.add("attention.empty", {without_keys, attend(float32, {0, 5}),
                                attend(float32, {.queries = 3, .keys = 5, .batch = 0})});

  const Input wide_mask = mask_of({70, 144}, float32, -reference::greatest(float32), scattered);
  table.add("attention.float32_mask_on_halves",
            {attend(float16, {.queries = 70, .keys = 144, .mask = wide_mask})});
}

}  // namespace

void add_attention(Table& table) {
  for (const DType dtype : float_dtypes) {
    add_sizes(table, dtype);
    add_masks(table, dtype);
    add_single_queries(table, dtype);
    add_views(table, dtype);
    add_numbers(table, dtype);
  }
  add_many_items(table);
  add_promises(table);
}

}  // namespace tenslet::cases
