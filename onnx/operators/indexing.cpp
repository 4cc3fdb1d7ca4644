// Operators that read or write where indices say, and those whose sizes depend on the data.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include <tenslet/creation.hpp>
#include <tenslet/indexing.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/sorting.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

Tensor from_front(const Tensor& indices, std::int64_t size) {
  return where(indices < 0, indices + size, indices);
}

/// The position of each element along one axis, as a tensor that broadcasts.
Tensor positions(const Tensor& x, int axis, int rank) {
  return along(arange(x.size(axis), int64, x.device()), axis, rank);
}

Tensor gather_slices(const Call& call) {
  std::vector<Subscript> key(call.axis(0), Slice{});
  const Value& indices = call.value(1);
  if (indices.array && indices.shape.empty()) {
    key.emplace_back(call.integer(1));
  } else {
    key.emplace_back(call[1]);
  }
  return index(call[0], key);
}

Tensor gather_elements(const Call& call) {
  const int axis = call.axis(0);
  return gather(call[0], axis, from_front(call[1], call[0].size(axis)));
}

/// The key whose tensors are the columns of `indices`, after `batch_axes` axes that are kept.
std::vector<Subscript> key_of(const Tensor& indices, int batch_axes) {
  std::vector<Subscript> key;
  expect(indices.size(-1) <= max_rank, "no more indices than axes");
  for (int axis = 0; axis < batch_axes; ++axis) {
    key.emplace_back(positions(indices, axis, indices.rank() - 1));
  }
  for (const Tensor& column : unbind(indices, -1)) key.emplace_back(column);
  return key;
}

Tensor gather_nd(const Call& call) {
  const int batch_axes = checked_axis(call.integer("batch_dims", 0), call[1].rank());
  return index(call[0], key_of(call[1], batch_axes));
}

Tensor scatter_along(const Call& call, const Tensor& x, int axis, const Tensor& indices,
                     const Tensor& updates) {
  const std::string_view reduction = call.text("reduction", "none");
  if (reduction == "none") return scatter(x, axis, indices, updates.to(x.dtype()));
  if (reduction == "add") return scatter_add(x, axis, indices, updates.to(x.dtype()));
  return scatter_reduce(x, axis, indices, updates.to(x.dtype()),
                        reduction == "max" ? ScatterReduction::amax : ScatterReduction::amin);
}

Tensor scatter_elements(const Call& call) {
  const int axis = call.axis(0);
  return scatter_along(call, call[0], axis, from_front(call[1], call[0].size(axis)), call[2]);
}

Tensor scatter_nd(const Call& call) {
  const Tensor x = call[0];
  const std::vector<Subscript> key = key_of(call[1], 0);
  const std::string_view reduction = call.text("reduction", "none");
  if (reduction == "none" || reduction == "add") {
    return index_put(x, key, call[2], reduction == "add");
  }
  const Tensor targets = index(arange(x.numel(), int64, x.device()).reshape(x.shape()), key);
  return scatter_along(call, flatten(x), 0, flatten(targets), flatten(call[2])).reshape(x.shape());
}

Tensor tensor_scatter(const Call& call) {
  const Tensor cache = call[0];
  const Tensor update = call[1];
  const int axis = call.axis(-2);
  Tensor slots = positions(update, axis, update.rank());
  if (call.has(2)) slots = slots + along(call[2], 0, update.rank());
  if (call.text("mode") == "circular") slots = slots % cache.size(axis);
  return scatter(cache, axis, slots.expand(update.shape()), update.to(cache.dtype()));
}

Tensor one_hot_values(const Call& call) {
  const Tensor indices = call[0].to(int64);
  expect(call.real(1) >= 1 && call.real(1) < 1e15, "a positive depth");
  const auto depth = static_cast<std::int64_t>(call.real(1));
  const int axis = checked_axis(call.integer("axis", -1), indices.rank() + 1);
  const Tensor classes = along(arange(depth, int64, call.device()), axis, indices.rank() + 1);
  return index(call[2], {(from_front(indices, depth).unsqueeze(axis) == classes).to(int32)});
}

Tensor reverse_sequence(const Call& call) {
  const Tensor x = call[0];
  const int time = checked_axis(call.integer("time_axis", 0), x.rank());
  const Tensor lengths = along(call[1], checked_axis(call.integer("batch_axis", 1), 2), x.rank());
  const Tensor steps = positions(x, time, x.rank());
  return gather(x, time, where(steps < lengths, lengths - 1 - steps, steps).expand(x.shape()));
}

Tensor compress(const Call& call) {
  const Tensor kept = flatten(nonzero(call[1]));
  return call.has("axis") ? index_select(call[0], call.axis(0), kept)
                          : index_select(flatten(call[0]), 0, kept);
}

Tensors unique_slices(const Call& call) {
  const Tensor x = call.has("axis") ? call[0] : flatten(call[0]);
  const int axis = call.has("axis") ? call.axis(0) : 0;
  const Unique found = unique(x.to(widened(x.dtype())),
                              {.return_inverse = true, .return_counts = true, .axis = axis});
  const Tensor inverse = found.inverse->to(int64);
  const Tensor counts = found.counts->to(int64);
  const Tensor first = scatter_reduce(zeros_like(counts), 0, inverse, positions(inverse, 0, 1),
                                      ScatterReduction::amin, false);
  const Tensor order = call.flag("sorted", true) ? positions(first, 0, 1) : argsort(first);
  return {index_select(found.values, axis, order).to(x.dtype()), index_select(first, 0, order),
          index_select(argsort(order), 0, inverse).to(int64), index_select(counts, 0, order)};
}

/// The least and the greatest coordinate along each of two axes.
using Box = std::array<std::pair<double, double>, 2>;

Box box_at(const double* four, bool is_centred) {
  Box box;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a, b] = std::pair(four[axis], four[axis + 2]);
    box[axis] =
        is_centred ? std::pair(a - b / 2, a + b / 2) : std::pair(std::min(a, b), std::max(a, b));
  }
  return box;
}

float intersection_over_union(const Box& a, const Box& b) {
  const auto area = [](const Box& box) {
    return (box[0].second - box[0].first) * (box[1].second - box[1].first);
  };
  double shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    shared *= std::max(
        0.0, std::min(a[axis].second, b[axis].second) - std::max(a[axis].first, b[axis].first));
  }
  return shared > 0 ? static_cast<float>(shared / (area(a) + area(b) - shared)) : 0;
}

Tensor non_max_suppression(const Call& call) {
  const Shape& shape = call.value(1).shape;
  expect(shape.size() == 3 && call.value(0).shape == Shape{shape[0], shape[2], 4},
         "boxes [batch, boxes, 4] and scores [batch, classes, boxes]");
  const std::vector<double> boxes = call.reals(0);
  const std::vector<double> scores = call.reals(1);
  const std::int64_t most = call.has(2) ? call.integer(2) : 0;
  const double overlap = call.has(3) ? call.real(3) : 0;
  const double least = call.has(4) ? call.real(4) : -HUGE_VAL;
  const bool is_centred = call.flag("center_point_box");
  const std::int64_t count = shape[2];
  Ints selected;
  for (std::int64_t row = 0; row * count < std::ssize(scores); ++row) {
    const std::int64_t item = row / shape[1];
    const auto score = [&](std::int64_t box) { return scores[row * count + box]; };
    Ints candidates;
    for (std::int64_t box = 0; box < count; ++box) {
      if (score(box) > least) candidates.push_back(box);
    }
    std::ranges::stable_sort(candidates, std::greater(), score);
    std::vector<Box> kept;
    for (const std::int64_t candidate : candidates) {
      if (std::ssize(kept) >= most) break;
      const Box box = box_at(&boxes[(item * count + candidate) * 4], is_centred);
      const auto hides = [&](const Box& other) {
        return intersection_over_union(box, other) > overlap;
      };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      selected.insert(selected.end(), {item, row % shape[1], candidate});
    }
  }
  return tensor(selected, Shape{std::ssize(selected) / 3, 3}, call.device());
}

}  // namespace

Operators indexing_operators() {
  constexpr Kind moves = Kind::movement;
  return {
      {"Compress", "dd", "axis", compress, Kind::dynamic},
      {"Gather", "dd", "axis", gather_slices, moves},
      {"GatherElements", "dd", "axis", gather_elements, moves},
      {"GatherND", "dd", "batch_dims", gather_nd, moves},
      {"NonMaxSuppression", "ddsss", "center_point_box", non_max_suppression, Kind::dynamic},
      {"NonZero", "d", "",
       [](const Call& call) { return nonzero(call[0].to(bool_)).T().to(int64); }, Kind::dynamic},
      {"OneHot", "dhd", "axis", one_hot_values, moves},
      {"ReverseSequence", "dd", "batch_axis time_axis", reverse_sequence, moves},
      {"Scatter", "ddd", "axis", scatter_elements, moves},
      {"ScatterElements", "ddd", "axis reduction=none|add|max|min", scatter_elements, moves},
      {"ScatterND", "ddd", "reduction=none|add|max|min", scatter_nd, moves},
      {"TensorScatter", "ddd", "axis mode=linear|circular", tensor_scatter, moves},
      {"Unique", "d", "axis sorted", unique_slices, Kind::dynamic},
  };
}

}  // namespace tenslet::onnx
