// index_copy, in place and not, with its gradients.
#include <tenslet/indexing.hpp>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

using reference::Array;

/// The reference: one slice after another.
Array index_copy_(const Array& x, int axis, const Array& index, const Array& source) {
  const Array slices = source.clone();
  reference::Reader chosen(index);
  for (std::int64_t at = 0; at < index.numel(); ++at) {
    x.select(axis, static_cast<std::int64_t>(chosen.next().value)).copy_(slices.select(axis, at));
  }
  return x;
}

Array index_copy(const Array& x, int axis, const Array& index, const Array& source) {
  return index_copy_(x.clone(), axis, index, source);
}

/// Indices are drawn at random, so they repeat. It works in place if `x` is written.
Case writing(const Input& x, int axis, std::int64_t count, const Layout& source_layout = dense(),
             DType index_dtype = int32, const Layout& index_layout = dense()) {
  Shape shape = x.shape;
  shape[axis] = count;
  const auto function = [=](auto& in) {
    return x.is_written ? index_copy_(in[0], axis, in[1], in[2])
                        : index_copy(in[0], axis, in[1], in[2]);
  };
  return {.program = {fmt::format("index_copy{} axis={}", x.is_written ? "_" : "", axis), function},
          .inputs = {x,
                     {{count}, index_dtype, index_layout, integers(0, x.shape[axis] - 1)},
                     {shape, x.dtype, source_layout}},
          .launches = reference::count_of(x.is_written ? shape : x.shape) > 0};
}

Input written(const Shape& shape, DType dtype, const Layout& layout = dense()) {
  return {shape, dtype, layout, {}, true};
}

void add_writes(Table& table, DType dtype) {
  table.add(name("index_copy", dtype, "axes"),
            {writing({{50, 64}, dtype}, 0, 70), writing(written({50, 64}, dtype), 0, 1),
             writing(written({5, 33, 18}, dtype, padded()), 1, 20, odd_pitch(), int64, stepped()),
             writing(written({5, 33, 18}, dtype, shifted()), -1, 40),
             writing(written({300}, dtype), 0, 700)});
}

/// The last input is the result's gradient.
Case gradients(const Input& x, int axis, std::int64_t count, bool in_place) {
  Shape shape = x.shape;
  shape[axis] = count;
  const auto function = [=](auto& in) {
    if (!in_place) return index_copy(in[0], axis, in[2], in[1]);
    // Through a view, with the base as the result.
    const auto base = concat(std::vector{in[0], in[0]}, 0);
    index_copy_(base.slice(0, x.shape[0]), axis, in[2], in[1]);
    return base.slice(0, x.shape[0]);
  };
  const auto expect = [=](const Arrays& in) {
    const Array source(shape, x.dtype);
    const Array left = in[3].clone();
    for (std::int64_t at = count; at-- > 0;) {
      const auto index =
          static_cast<std::int64_t>(reference::Reader(in[2].select(0, at)).next().value);
      source.select(axis, at).copy_(left.select(axis, index));
      left.select(axis, index).copy_(0.0);
    }
    return Arrays{function(in), left, source};
  };
  return {differentiated(fmt::format("index_copy axis={} in_place={}", axis, in_place), 2, function,
                         expect),
          {x,
           {shape, x.dtype},
           {{count}, int64, dense(), integers(0, x.shape[axis] - 1)},
           {x.shape, x.dtype}}};
}

}  // namespace

void add_indexed_writes(Table& table) {
  for (const DType dtype : {float32, bfloat16, bool_, int64}) add_writes(table, dtype);
  table.add("index_copy.layouts",
            {writing(written({40, 36}, float16, transposed()), 0, 30, transposed()),
             writing(written({40, 36}, float16, stepped()), 0, 30, repeated(0)),
             writing(written({40, 36}, float16), 0, 30, dense(), int32, repeated(0)),
             writing({{6, 7, 8}, float32, repeated(1)}, 0, 4, column_major()),
             writing({{2, 1, 2, 3, 2, 1, 2, 2}, float32}, 3, 5), writing({{1, 9}, float32}, 0, 3),
             writing(written({4, 9}, float32), 0, 0), writing({{4, 0}, float32}, 0, 2)});
  table.add("index_copy.many_rows", {writing(written({70'001, 2}, float32), 0, 70'001)});

  const Program shift{"from its own rows",
                      [](auto& x) { return index_copy_(x[0], 0, x[1], x[0].slice(0, 0, 200)); }};
  const Program between{"between other work", [](auto& x) {
                          const auto y = x[0] + 1;
                          const auto before = y * 2;
                          index_copy_(y, 0, x[1], x[0].slice(0, 0, 200) - 3);
                          return std::vector{before + y, y - 1};
                        }};
  const Input index{{200}, int32, dense(), integers(0, 299)};
  table.add("index_copy.order",
            {{shift, {written({300, 64}, float32), index}}, {between, {{{300, 64}}, index}}});
  table.add("index_copy.gradients",
            {gradients({{9, 16}}, 0, 12, false), gradients({{3, 9, 4}, bfloat16}, 1, 5, true),
             gradients({{9, 16}}, 0, 0, false)});
}

}  // namespace tenslet::cases
