// Attention's three gradients, and its dropout. A row that attends to nothing, and a key that
// nothing attends to, must get exact zeros.
#include "cases/attention.hpp"

namespace tenslet::cases {
namespace {

using Problem = AttentionProblem;

constexpr std::uint64_t seed = 0x1234'5678'9abc'def0;

Case differentiate(DType dtype, const Problem& problem, double dropout = 0,
                   const Layout& gradient_layout = dense()) {
  Case test = attend(dtype, problem);
  Shape shape = test.inputs[0].shape;
  shape[3] = test.inputs[2].shape[3];
  test.inputs.push_back({shape, dtype, gradient_layout});
  if (dropout > 0) {
    test.program.label += fmt::format(" dropout={}", dropout);
    test.seed = seed;
  }
  const auto mask = [](auto& x) { return x.size() > 4 ? std::optional(x[3]) : std::nullopt; };
  test.program = differentiated(
      test.program.label, 3,
      [=](const Tensors& x) {
        return attention(x[0], x[1], x[2], {mask(x), problem.causal, problem.scale, dropout});
      },
      [=](const Arrays& x) {
        return attention_gradients(x[0], x[1], x[2], x.back(),
                                   {mask(x), problem.causal, problem.scale, dropout, seed});
      });
  return test;
}

void add(Table& table, DType dtype, const char* topic, const Cases& cases) {
  table.add(name("attention_gradient", dtype, topic), cases);
}

void add_lengths(Table& table, DType dtype) {
  const auto of = [&](Causal causal, Lengths lengths) {
    Cases cases;
    for (const auto [queries, keys] : lengths) {
      cases.push_back(differentiate(dtype, {.queries = queries, .keys = keys, .causal = causal}));
    }
    return cases;
  };
  add(table, dtype, "lengths",
      of(Causal::none, {{1, 1},
                        {1, 200},
                        {200, 1},
                        {31, 33},
                        {33, 31},
                        {65, 63},
                        {127, 129},
                        {128, 128},
                        {257, 64}}));
  add(table, dtype, "top_left", of(Causal::top_left, {{32, 32}, {63, 200}, {200, 65}, {257, 257}}));
  add(table, dtype, "bottom_right", of(Causal::bottom_right, {{6, 40}, {129, 300}, {300, 127}}));
  add(table, dtype, "grouped_heads",
      {differentiate(dtype, {.queries = 40, .keys = 140, .batch = 2, .heads = 4, .key_heads = 2}),
       differentiate(
           dtype,
           {.queries = 130, .keys = 70, .heads = 3, .key_heads = 1, .causal = Causal::top_left})});
}

void add_dims(Table& table, DType dtype, const char* topic, Lengths dims) {
  Cases cases;
  for (const auto [dim, value_dim] : dims) {
    // Causal and plain in turn, so that both see wide heads without doubling the kernels.
    const Causal causal = cases.size() % 2 == 0 ? Causal::none : Causal::bottom_right;
    cases.push_back(differentiate(dtype, {.queries = 135,
                                          .keys = 170,
                                          .dim = dim,
                                          .value_dim = value_dim,
                                          .heads = 1,
                                          .causal = causal}));
  }
  add(table, dtype, topic, cases);
}

Case under(DType dtype, const Input& mask, Causal causal = Causal::none, double dropout = 0) {
  return differentiate(
      dtype, {.queries = 70, .keys = mask.shape[-1], .batch = 2, .causal = causal, .mask = mask},
      dropout);
}

void add_masks(Table& table, DType dtype) {
  const auto masks = [&](DType mask_dtype, double hidden) -> Cases {
    return {under(dtype, mask_of({2, 1, 1, 144}, mask_dtype, hidden, right_padding)),
            under(dtype, mask_of({2, 2, 70, 144}, mask_dtype, hidden, scattered))};
  };
  Cases boolean = masks(bool_, 0);
  boolean.push_back(
      under(dtype, mask_of({2, 1, 1, 144}, bool_, 0, left_padding), Causal::top_left));
  add(table, dtype, "bool_masks", boolean);

  Cases additive = masks(dtype, -infinity);
  // A row of only the least finite value is an average, and has gradients.
  const double least = -reference::greatest(dtype);
  additive.push_back(
      under(dtype, mask_of({70, 141}, dtype, least, scattered, transposed(odd_pitch()))));
  add(table, dtype, "additive_masks", additive);
}

/// One leaf holds q, k and v, and receives one gradient.
Case packed(DType dtype, std::int64_t length, std::int64_t heads, std::int64_t dim) {
  const auto part = [](auto& x, int i) { return x[0].select(2, i).transpose(1, 2); };
  const auto run = [=](const Tensors& x) {
    return attention(part(x, 0), part(x, 1), part(x, 2), {.causal = Causal::top_left})
        .transpose(1, 2);
  };
  const auto expect = [=](const Arrays& x) {
    const Arrays all = attention_gradients(part(x, 0), part(x, 1), part(x, 2), x[1].transpose(1, 2),
                                           {.causal = Causal::top_left});
    Arrays parts;
    for (int i = 1; i <= 3; ++i) parts.push_back(all[i].transpose(1, 2).unsqueeze(2));
    return Arrays{all[0].transpose(1, 2), concat(parts, 2)};
  };
  return {differentiated("attention of packed QKV", 1, run, expect),
          {{{2, length, 3, heads, dim}, dtype, dense(), units(1.85)},
           {{2, length, heads, dim}, dtype}}};
}

void add_views(Table& table, DType dtype) {
  const auto laid_out = [&](const std::array<Layout, 3>& layouts, const Layout& gradient) {
    return differentiate(dtype, {.queries = 40, .keys = 70, .batch = 2, .layouts = layouts}, 0,
                         gradient);
  };
  add(table, dtype, "views",
      {packed(dtype, 140, 2, 64), laid_out({shifted(), odd_pitch(), shifted()}, odd_pitch()),
       laid_out({stepped(), transposed(), column_major()}, transposed()),
       laid_out({padded(), repeated(0), repeated(1)}, repeated(3))});
}

void add_scales(Table& table, DType dtype) {
  Cases cases;
  for (const float scale : {0.0F, -0.125F}) {
    for (const Causal causal : {Causal::none, Causal::top_left}) {
      cases.push_back(
          differentiate(dtype, {.queries = 70, .keys = 75, .causal = causal, .scale = scale}));
    }
  }
  // Scores of hundreds, and then all far below zero, where a key past the end would weigh most.
  cases.push_back(differentiate(dtype, {.queries = 70, .keys = 141, .values = units(12)}));
  cases.push_back(differentiate(
      dtype, {.queries = 70, .keys = 141, .scale = -1.0F, .values = uniform(2, 2.5)}));
  add(table, dtype, "scales", cases);
}

void add_dropout(Table& table, DType dtype) {
  // Without gradients, the forward pass has no second output.
  Case forward = attend(dtype, {70, 140});
  forward.seed = seed;
  forward.program = {
      "attention dropout=0.3",
      [](const Tensors& x) { return attention(x[0], x[1], x[2], {.dropout = 0.3}); },
      [](const Arrays& x) { return attention(x[0], x[1], x[2], {.dropout = 0.3, .seed = seed}); }};
  table.add(
      name("attention_dropout", dtype, "values_and_gradients"),
      {forward, differentiate(dtype, {.queries = 133, .keys = 200}, 0.1),
       differentiate(dtype, {.queries = 33, .keys = 40}, 1),
       differentiate(
           dtype,
           {.queries = 200, .keys = 140, .batch = 2, .key_heads = 1, .causal = Causal::top_left},
           0.5)});
}

/// More tiles, of queries and of keys, than two rounds of a card's multiprocessors take.
void add_many_tiles(Table& table) {
  const auto one = [&](DType dtype, const char* topic, const Problem& problem) {
    add(table, dtype, topic, {differentiate(dtype, problem)});
  };
  one(bfloat16, "large_tiles", {.queries = 130, .keys = 140, .batch = 6, .heads = 23});
  one(float16, "large_causal_tiles",
      {.queries = 390, .keys = 390, .batch = 3, .heads = 23, .causal = Causal::top_left});
  one(bfloat16, "large_wide_tiles",
      {.queries = 70, .keys = 135, .dim = 128, .batch = 34, .heads = 8, .key_heads = 4});
  one(bfloat16, "large_empty_tiles",
      {.queries = 400, .keys = 135, .batch = 3, .heads = 23, .causal = Causal::bottom_right});
  one(bfloat16, "large_unseen_tiles",
      {.queries = 70, .keys = 400, .batch = 3, .heads = 23, .causal = Causal::top_left});
  for (const DType dtype : {float32, bfloat16}) {
    one(dtype, "large_lengths",
        {.queries = 1100, .keys = 1100, .heads = 1, .causal = Causal::top_left});
    one(dtype, "large_70001_heads", {.queries = 1, .keys = 2, .dim = 8, .heads = 70'001});
  }
}

}  // namespace

void add_attention_gradients(Table& table) {
  for (const DType dtype : float_dtypes) {
    add_lengths(table, dtype);
    add_dropout(table, dtype);
  }
  // float16 differs from bfloat16 only in its conversions.
  for (const DType dtype : {float32, bfloat16}) {
    add_dims(table, dtype, "narrow_heads", {{8, 8}, {20, 20}, {32, 32}});
    add_dims(table, dtype, "wide_heads", {{80, 80}, {128, 128}, {256, 256}});
    add_dims(table, dtype, "value_dims", {{24, 136}, {192, 128}});
    add_masks(table, dtype);
    add_views(table, dtype);
    add_scales(table, dtype);
  }
  add_dims(table, float16, "wide_heads", {{128, 128}, {255, 255}});
  add(table, float16, "float32_mask",
      {under(float16, mask_of({70, 144}, float32, -reference::greatest(float32), scattered))});
  table.add("attention_dropout_bfloat16.masks_and_wide_heads",
            {under(bfloat16, mask_of({2, 2, 70, 144}, bool_, 0, scattered), Causal::none, 0.25),
             differentiate(bfloat16, {.queries = 70, .keys = 140, .dim = 128}, 0.25)});
  add_many_tiles(table);
}

}  // namespace tenslet::cases
