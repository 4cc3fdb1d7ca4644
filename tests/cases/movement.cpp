// Casts, copies, views, joining and indexing.
#include <cmath>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

constexpr DType castable_dtypes[] = {float32, float16, bfloat16, int32,  bool_,  float64, int64,
                                     int16,   int8,    uint64,   uint32, uint16, uint8};

/// One dtype of each width.
constexpr DType moved_dtypes[] = {float32, bfloat16, bool_, int64};

/// Ties and their neighbours in each float dtype, and the ends of each dtype's range.
std::vector<double> awkward_values(DType dtype) {
  std::vector<double> magnitudes{0, 1, 2, 100, 257, 259, 2049, 2051, 65'519, 65'520, 16'777'217};
  for (const int bits : {7, 8, 15, 16, 31, 32, 53}) {
    magnitudes.insert(magnitudes.end(),
                      {std::exp2(bits) - 1, std::exp2(bits), std::exp2(bits) + 2});
  }
  std::vector<double> values;
  if (reference::is_real(dtype)) {
    values.push_back(not_a_number);
    magnitudes.insert(magnitudes.end(), {0.5, 0.99, 1.5, 2.5, 1e-40, 1e-60, 0x1p63, 0x1p64, 1e30,
                                         0x1.FFp127, 0x1.FFFFFEp127, 1e300, infinity});
    for (const double tie : {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-24, 0x1p-25,
                             0x3p-25, 0x1p-134}) {
      for (const double nudge : {0.0, 0x1p-22, -0x1p-22, 0x1p-40, -0x1p-40}) {
        magnitudes.push_back(tie * (1 + nudge));
      }
    }
  }
  for (const double magnitude : magnitudes) values.insert(values.end(), {magnitude, -magnitude});
  return values;
}

void add_casts(Table& table, DType from) {
  const Input input{{3, 131}, from, dense(), cycled(awkward_values(from))};
  Cases cases;
  for (const DType to : castable_dtypes) {
    if (to == from) continue;
    const Program cast{fmt::format("to {}", to_string(to)), [=](auto& x) { return x[0].to(to); }};
    cases.push_back({.program = cast, .inputs = {input}, .signed_zeros = true});
  }
  table.add(name("cast", from, "to_every_dtype"), cases);
}

Program overwrite() {
  return {"copy_", [](auto& x) { return x[0].copy_(x[1]); }};
}

void add_copies(Table& table, DType dtype) {
  const Program clone{"clone", [](auto& x) { return x[0].clone(); }};
  const Program contiguous{"contiguous", [](auto& x) { return x[0].contiguous(); }};
  const Program flatten{"reshape", [](auto& x) { return x[0].reshape({-1, 6}); }};
  const Shape shape{3, 66, 72};
  Cases from_views{{clone, {{shape, dtype}}}, {clone, {{{}, dtype}}}, {clone, {{{2, 0}, dtype}}}};
  for (const Layout& layout : {odd_pitch(), stepped(), transposed(), repeated(1)}) {
    from_views.push_back({contiguous, {{shape, dtype, layout}}});
  }
  from_views.push_back({flatten, {{shape, dtype, column_major()}}});
  from_views.push_back({contiguous, {{{131, 67}, dtype, transposed(odd_pitch())}}});
  table.add(name("copy", dtype, "from_views"), from_views);

  Cases into_views;
  for (const Layout& layout : {shifted(), padded(), stepped(), transposed(padded())}) {
    into_views.push_back({overwrite(), {{{67, 35}, dtype, layout, {}, true}, {{67, 35}, dtype}}});
  }
  into_views.push_back({overwrite(), {{{67, 35}, dtype, padded(), {}, true}, {{35}, float16}}});
  table.add(name("copy", dtype, "into_views"), into_views);
}

void add_overlap(Table& table) {
  const Program mirror{"a.copy_(a.T)", [](auto& x) { return x[0].copy_(x[0].T()); }};
  const auto slide = [](int from, int to) {
    return Program{fmt::format("slide from {} to {}", from, to), [=](auto& x) {
                     const auto flat = x[0].reshape({-1});
                     flat.slice(0, to, to + 89'999).copy_(flat.slice(0, from, from + 89'999));
                     return x[0];
                   }};
  };
  Cases cases;
  for (const DType dtype : {float32, int64}) {
    for (const Program& program : {mirror, slide(0, 1), slide(1, 0)}) {
      cases.push_back({program, {{{300, 300}, dtype, dense(), {}, true}}});
    }
  }
  table.add("copy.overlap", cases);
}

void add_views(Table& table) {
  const Program views{"views", [](auto& x) {
                        const auto& a = x[0];
                        return std::vector{a.transpose(0, -1),
                                           a.T(),
                                           a.permute({2, 0, 1}),
                                           a.slice(1, -4, 100, 2),
                                           a.slice(2, 5, 2),
                                           a.select(1, -2),
                                           a.unsqueeze(-1).expand({2, -1, -1, -1, 3}),
                                           a.slice(0, 1, 2).squeeze(0),
                                           a.reshape({4, -1}),
                                           a.as_strided({3, 4}, {2, 5}, 7)};
                      }};
  const Program of_result{"views of a result", [](auto& x) {
                            const auto y = x[0] + 1;
                            return std::vector{y.T(), y.slice(1, 1, 5, 3), y.select(0, 2) * 2};
                          }};
  table.add("view.every_kind", {{.program = views, .inputs = {{{4, 5, 6}}}, .launches = false},
                                {of_result, {{{4, 5, 6}}}}});
}

Program joining(int axis) {
  return {fmt::format("concat axis={}", axis), [=](auto& x) { return concat(x, axis); }};
}

Program gathering(int axis) {
  return {fmt::format("gather axis={}", axis), [=](auto& x) { return gather(x[0], axis, x[1]); }};
}

Program looking_up() {
  return {"embedding", [](auto& x) { return embedding(x[0], x[1]); }};
}

void add_indexing(Table& table, DType dtype) {
  table.add(name("concat", dtype, "axes"),
            {{joining(0), {{{3, 7}, dtype}, {{0, 7}, dtype}, {{5, 7}, dtype, transposed()}}},
             {joining(-1), {{{9, 3}, dtype}, {{9, 64}, dtype}, {{9, 1}, dtype}}},
             {joining(1), {{{2, 3, 16}, dtype}, {{2, 5, 16}, dtype, repeated(0)}}},
             {joining(1), {{{0, 3}, dtype}, {{0, 2}, dtype}}}});
  const Input part{{9, 24}, dtype};
  table.add(name("concat", dtype, "equal_parts"),
            {{joining(1), std::vector(7, part)},
             {joining(0), {part, {{9, 24}, dtype, padded()}, {{9, 24}, dtype, transposed()}}}});

  const Input source{{5, 33, 18}, dtype};
  const auto indices = [](const Shape& shape, std::int64_t count, DType index_dtype = int32,
                          const Layout& layout = dense()) {
    return Input{shape, index_dtype, layout, integers(0, count - 1)};
  };
  table.add(name("gather", dtype, "axes"),
            {{gathering(0), {source, indices({9, 33, 18}, 5)}},
             {gathering(1), {source, indices({4, 70, 11}, 33, int64)}},
             {gathering(-1), {{{5, 33, 18}, dtype, stepped()}, indices({5, 33, 2}, 18)}},
             {gathering(2), {source, indices({5, 33, 7}, 18, int32, column_major())}},
             {gathering(1), {source, indices({5, 0, 18}, 33)}}});
  table.add(name("embedding", dtype, "widths"),
            {{looking_up(), {indices({3, 17}, 100), {{100, 384}, dtype}}},
             {looking_up(), {indices({3, 17}, 100, int64, stepped()), {{100, 37}, dtype}}},
             {looking_up(), {indices({40}, 100), {{100, 64}, dtype, shifted()}}},
             {looking_up(), {indices({40}, 100), {{100, 64}, dtype, transposed()}}},
             {looking_up(), {indices({}, 1), {{1, 1}, dtype}}},
             {looking_up(), {indices({0}, 100), {{100, 8}, dtype}}},
             {looking_up(), {indices({70'001}, 70'001), {{70'001, 2}, dtype}}}});
}

}  // namespace

void add_movement(Table& table) {
  for (const DType dtype : castable_dtypes) add_casts(table, dtype);
  for (const DType dtype : moved_dtypes) {
    add_copies(table, dtype);
    add_indexing(table, dtype);
  }
  add_overlap(table);
  add_views(table);
}

}  // namespace tenslet::cases
