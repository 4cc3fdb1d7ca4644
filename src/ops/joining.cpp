// Joining tensors. It only moves elements, so it takes storage dtypes too.
#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <tenslet/shaping.hpp>

#include "autograd/record.hpp"
#include "base/check.hpp"
#include "graph/trace.hpp"
#include "ir/words.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "ops/promotion.hpp"
#include "tensor/dispatch.hpp"
#include "tensor/state.hpp"

namespace tenslet {
namespace {

using ir::parts_per_map;

std::optional<Tensor> as_words(const Tensor& tensor, int axis) {
  runtime::View view = view_of(tensor);
  const std::optional<ir::Operand> words = ir::as_words(view.layout, axis);
  if (!words) return std::nullopt;
  view.layout = *words;
  return make_tensor(std::move(view));
}

/// Copies parts of one shape and dtype in one launch. Says whether it could.
bool copy_together(std::string_view operation, std::span<const Tensor> parts,
                   std::span<const Tensor> places, int innermost) {
  std::array<Tensor, parts_per_map> inputs;
  std::array<Tensor, parts_per_map> outputs;
  ir::Map map;
  for (std::size_t at = 0; at < parts_per_map; ++at) {
    if (parts[at].shape() != parts[0].shape() || parts[at].dtype() != places[at].dtype()) {
      return false;
    }
    const std::optional<Tensor> input = as_words(parts[at], innermost);
    const std::optional<Tensor> output = as_words(places[at], innermost);
    if (!input || !output) return false;
    inputs[at] = *input;
    outputs[at] = *output;
    map.body.results.push_back(map.body.input(static_cast<int>(at), ir::Type::i32));
  }
  return try_dispatch(operation, map, inputs, outputs);
}

/// Inside `compile` each part is a node of its own, which fuses with what computes the part.
/// The graph's passes join those that are left.
void copy_parts(std::string_view operation, std::span<const Tensor> parts,
                std::span<const Tensor> places, int innermost) {
  const bool is_eager = graph::Trace::current() == nullptr;
  for (std::size_t at = 0; at < parts.size();) {
    if (is_eager && parts.size() - at >= parts_per_map &&
        copy_together(operation, parts.subspan(at), places.subspan(at), innermost)) {
      at += parts_per_map;
    } else {
      places[at].copy_(parts[at]);
      ++at;
    }
  }
}

DType joined_dtype(std::string_view operation, const std::vector<Tensor>& tensors) {
  require(!tensors.empty(), "{}: expected at least one tensor, but got none", operation);
  DType dtype = tensors.front().dtype();
  for (const Tensor& part : tensors) {
    ops::require_same_device(operation, tensors.front(), part);
    if (part.dtype() == dtype) continue;
    require(is_arithmetic(dtype) && is_arithmetic(part.dtype()),
            "{}: {} and {} do not promote to one dtype; cast them first", operation, dtype,
            part.dtype());
    dtype = ops::promote(dtype, part.dtype());
  }
  return dtype;
}

Tensor join(std::string_view operation, const std::vector<Tensor>& parts, int axis, DType dtype) {
  const Tensor& first = parts.front();
  axis = checked_axis(operation, axis, first.rank());
  Shape shape = first.shape();
  std::vector<std::int64_t> starts{0};
  for (const Tensor& part : parts) {
    if (part.rank() == first.rank()) shape[axis] = part.size(axis);
    require(part.shape() == shape, "{}: shapes may differ only along axis {}, but are {} and {}",
            operation, axis, first.shape(), part.shape());
    std::int64_t end = 0;
    require(!__builtin_add_overflow(starts.back(), shape[axis], &end),
            "{}: the sizes along axis {} add up to more than can be counted", operation, axis);
    starts.push_back(end);
  }
  shape[axis] = starts.back();

  const Dims order = ops::memory_order(parts);
  Tensor result = ops::empty_in_order(shape, order, dtype, first.device());
  {
    const NoGradScope no_grad;
    const std::vector ends(starts.begin() + 1, starts.end() - 1);
    copy_parts(operation, parts, tensor_split(result, ends, axis), static_cast<int>(order[-1]));
  }
  if (std::ranges::any_of(parts, [](const Tensor& part) { return autograd::needs(part); })) {
    autograd::record(operation, result, parts, {}, [axis, starts](autograd::Backward& backward) {
      for (std::size_t at = 0; at + 1 < starts.size(); ++at) {
        backward.add(at, backward.gradient().slice(axis, starts[at], starts[at + 1]));
      }
    });
  }
  return result;
}

}  // namespace

Tensor concat(const std::vector<Tensor>& tensors, int axis) {
  const DType dtype = joined_dtype("concat", tensors);
  // A tensor [0] joins any other, as an empty cache does in code written for PyTorch.
  const auto is_blank = [](const Tensor& part) { return part.shape() == Shape{0}; };
  const auto model = std::ranges::find_if_not(tensors, is_blank);
  if (model == tensors.end() || std::ranges::none_of(tensors, is_blank)) {
    return join("concat", tensors, axis, dtype);
  }
  Shape blank = model->shape();
  blank[checked_axis("concat", axis, blank.size())] = 0;
  std::vector<Tensor> parts = tensors;
  for (Tensor& part : parts) {
    if (is_blank(part)) part = part.reshape(blank);
  }
  return join("concat", parts, axis, dtype);
}

Tensor stack(const std::vector<Tensor>& tensors, int axis) {
  const DType dtype = joined_dtype("stack", tensors);
  const Shape& shape = tensors.front().shape();
  axis = checked_axis("stack", axis, shape.size() + 1);
  std::vector<Tensor> parts;
  parts.reserve(tensors.size());
  for (const Tensor& part : tensors) {
    require(part.shape() == shape, "stack: tensors must have one shape, but have {} and {}", shape,
            part.shape());
    parts.push_back(part.unsqueeze(axis));
  }
  return join("stack", parts, axis, dtype);
}

}  // namespace tenslet
