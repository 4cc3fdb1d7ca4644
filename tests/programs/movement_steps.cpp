// Steps that move elements: views, copies, casts, joins and lookups.
#include <numeric>
#include <utility>

#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

Arrays passed_on(const Arrays& /*x*/, const Array& /*y*/, const Array& g) { return {g}; }

Value sliced(Builder& builder, const Value& x) {
  const int axis = builder.axis_of(x);
  const std::int64_t start = builder.below(x.size(axis) / 2 + 1);
  const std::int64_t stop = x.size(axis) - builder.below(x.size(axis) / 3 + 1);
  const std::int64_t end = builder.one_in(30) ? start : stop;
  const std::int64_t step = builder.one_of({1, 1, 1, 2, 3});
  return builder.view(x, {fmt::format("slice axis={} {}:{}:{}", axis, start, end, step),
                          [=](auto& in) { return in[0].slice(axis, start, end, step); }});
}

Value permuted(Builder& builder, const Value& x) {
  Dims order = x.shape;
  std::iota(order.begin(), order.end(), 0);
  for (int at = 1; at < order.size(); ++at) {
    std::swap(order[at], order[static_cast<int>(builder.below(at + 1))]);
  }
  return builder.view(
      x, {"permute " + to_string(order), [=](auto& in) { return in[0].permute(order); }});
}

Value unsqueezed(Builder& builder, const Value& x, std::int64_t copies) {
  const auto axis = static_cast<int>(builder.below(x.rank() + 1));
  Shape shape = x.shape;
  shape.insert(axis, copies);
  return builder.view(x, {fmt::format("unsqueeze axis={} and expand", axis),
                          [=](auto& in) { return in[0].unsqueeze(axis).expand(shape); }});
}

/// Windows along the last axis, which overlap. They are of a copy, since no gradient passes through
/// `as_strided` of a tensor with gaps.
void add_windows(Builder& builder, const Value& x) {
  const Value copy = builder.compute({x}, {"clone", [](auto& in) { return in[0].clone(); }},
                                     passed_on, Saves::nothing);
  const std::int64_t width = builder.between(1, std::min<std::int64_t>(x.size(-1), 3));
  const auto windows = [=](auto& in) {
    Shape shape = in[0].shape();
    Strides strides = in[0].strides();
    shape[-1] -= width - 1;
    shape.push_back(width);
    strides.push_back(strides[-1]);
    return in[0].as_strided(shape, strides);
  };
  builder.protect(builder.view(copy, {"windows", windows}));
}

void add_gather(Builder& builder) {
  const Value x = builder.any_float(1, 5);
  const int axis = builder.axis_of(x);
  Shape shape = x.shape;
  for (std::int64_t& size : shape) size -= size > 1 && builder.one_in(4) ? 1 : 0;
  shape[axis] = x.size(axis) == 0 ? 0 : builder.size(33);
  const Value indices = builder.indices(shape, cases::integers(0, x.size(axis) - 1));
  builder.compute(
      {x, indices},
      {fmt::format("gather axis={}", axis), [=](auto& in) { return gather(in[0], axis, in[1]); }},
      [=](auto& in, auto&, auto& g) {
        return Arrays{gather_gradient(in[0].shape(), axis, in[1], g)};
      });
}

void add_embedding(Builder& builder) {
  const Value table = builder.any_float(2, 2);
  Shape shape;
  for (std::int64_t rank = builder.below(3); rank > 0; --rank) shape.push_back(builder.size(9));
  if (table.size(0) == 0) shape.push_back(0);
  const Value ids = builder.indices(shape, cases::integers(0, table.size(0) - 1));
  builder.compute({table, ids}, {"embedding", [](auto& in) { return embedding(in[1], in[0]); }},
                  [](auto& in, auto&, auto& g) {
                    const Shape rows{in[1].numel(), in[0].size(1)};
                    const Array chosen = in[1].reshape({rows[0], 1}).expand(rows);
                    return Arrays{gather_gradient(in[0].shape(), 0, chosen, g.reshape(rows))};
                  });
}

}  // namespace

Value split(Builder& builder, const Value& x) {
  if (x.rank() == 0) return unsqueezed(builder, x, 1);
  const auto axis = static_cast<int>(builder.below(x.rank()));
  std::int64_t inner = builder.one_of({2, 3, 4, 8, 16});
  while (x.size(axis) % inner != 0) --inner;
  Shape shape = x.shape;
  shape[axis] /= inner;
  shape.insert(axis + 1, inner);
  // Whatever the layout, this reshape needs no copy.
  const auto expect = [=](const Arrays& in) {
    Strides strides = in[0].strides();
    strides.insert(axis, strides[axis] * inner);
    return in[0].as_strided(shape, strides);
  };
  return builder.view(x,
                      {"reshape", [=](const Tensors& in) { return in[0].reshape(shape); }, expect});
}

Value random_view(Builder& builder, const Value& x) {
  const std::int64_t kind = builder.below(8);
  if (x.rank() == 0 || (kind == 0 && x.rank() < 5)) {
    return unsqueezed(builder, x, builder.between(1, 3));
  }
  if (kind == 1 && x.rank() < 5) return split(builder, x);
  if (kind == 2 && x.numel() > 0) {
    const int axis = builder.axis_of(x);
    const std::int64_t index = builder.between(-x.size(axis), x.size(axis) - 1);
    return builder.view(x, {fmt::format("select axis={} index={}", axis, index),
                            [=](auto& in) { return in[0].select(axis, index); }});
  }
  return kind < 5 ? permuted(builder, x) : sliced(builder, x);
}

Value fitted(Builder& builder, const Value& x, const Shape& shape) {
  if (x.shape == shape) {
    const bool can_turn = x.rank() > 1 && x.size(-1) == x.size(-2) && builder.one_in(2);
    if (!can_turn) return x;
    return builder.view(x, {"transpose", [](auto& in) { return in[0].transpose(-1, -2); }});
  }
  Dims starts = x.shape;
  Dims counts = Dims::filled(x.rank(), 1);
  for (int axis = -x.rank(); axis < 0; ++axis) {
    if (axis >= -shape.size() && shape[axis] <= x.size(axis)) counts[axis] = shape[axis];
    starts[axis] = builder.below(x.size(axis) - counts[axis] + 1);
  }
  const auto fit = [=](auto& in) {
    auto part = in[0];
    for (int axis = 0; axis < starts.size(); ++axis) {
      part = part.slice(axis, starts[axis], starts[axis] + counts[axis]);
    }
    while (part.rank() > shape.size()) part = part.squeeze(0);
    return part.expand(shape);
  };
  return builder.view(
      x, {fmt::format("part {} at {}, expanded", to_string(counts), to_string(starts)), fit});
}

Value cast(Builder& builder, const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  const auto expect = [=](const Arrays& in) {
    // A cheaper form of a function may serve a value that only becomes a half.
    const bool may_be_cheap = reference::is_half(dtype) && in[0].dtype() == float32;
    const auto loosen = [](Real at) {
      return Real{at.value, at.error == 0 ? 0 : at.error + 0x1p-13 * std::abs(at.value)};
    };
    return (may_be_cheap ? transformed(in[0], loosen) : in[0]).to(dtype);
  };
  return builder.compute({x}, {"to", [=](const Tensors& in) { return in[0].to(dtype); }, expect},
                         passed_on, Saves::nothing);
}

void add_view(Builder& builder) {
  const Value x = builder.any();
  if (x.numel() > 0 && x.rank() > 0 && x.rank() < 5 && builder.one_in(4)) {
    return add_windows(builder, x);
  }
  random_view(builder, x);
}

void add_reshape(Builder& builder) {
  const Value x = builder.any();
  Shape shape = x.shape;
  if (x.rank() > 1) {
    const auto axis = static_cast<int>(builder.below(x.rank() - 1));
    shape[axis] *= shape[axis + 1];
    shape.erase(axis + 1);
  }
  const cases::Program reshape{"reshape", [=](auto& in) { return in[0].reshape(shape); }};
  const cases::Program contiguous{"contiguous", [](auto& in) { return in[0].contiguous(); }};
  const Value result = builder.compute(
      {x}, builder.one_in(3) ? contiguous : reshape,
      [](auto& in, auto&, auto& g) { return Arrays{g.reshape(in[0].shape())}; }, Saves::nothing);
  // Whether it is a view depends on a layout that Tenslet chose.
  builder.seal(x);
  builder.seal(result);
}

void add_cast(Builder& builder) {
  const Value x = builder.any();
  cast(builder, x,
       builder.one_of({float32, float32, float16, bfloat16, int32, bool_, int64, int8}));
}

void add_join(Builder& builder) {
  Values parts{builder.any()};
  if (parts[0].rank() == 0) parts[0] = split(builder, parts[0]);
  const int axis = builder.axis_of(parts[0]);
  for (std::int64_t more = builder.between(1, 2); more > 0; --more) {
    Shape shape = parts[0].shape;
    shape[axis] = builder.size(17);
    parts.push_back(builder.one_in(4) ? parts[0] : builder.shaped(shape, parts[0].dtype));
  }
  const auto rule = [=](const Arrays& in, const Array&, const Array& g) {
    Arrays terms;
    std::int64_t start = 0;
    for (const Array& part : in) {
      terms.push_back(g.slice(axis, start, start + part.size(axis)));
      start += part.size(axis);
    }
    return terms;
  };
  builder.compute(parts,
                  {fmt::format("concat axis={}", axis), [=](auto& in) { return concat(in, axis); }},
                  rule, Saves::nothing);
}

void add_lookup(Builder& builder) {
  if (builder.one_in(2)) return add_gather(builder);
  add_embedding(builder);
}

}  // namespace tenslet::programs
