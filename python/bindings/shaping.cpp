// The operations of shaping.hpp, and PyTorch's other names for views.
#include <fmt/core.h>

#include "operations.hpp"
#include "parts.hpp"

namespace tenslet::python {

template <>
inline constexpr char words<GridIndexing>[] = "'ij', 'xy'";

namespace {

using Integers = std::vector<std::int64_t>;
using Sizes = std::variant<std::int64_t, Integers>;

/// Binds a method that takes `x.name(2, 3)` as well as `x.name((2, 3))`.
void def_with_dims(nb::class_<Tensor>& tensor, const char* name,
                   Tensor (*function)(const Tensor&, const Dims&), const char* parameter,
                   const char* doc) {
  const std::string signature = fmt::format(
      "def {}(self, *{}: int | collections.abc.Sequence[int]) -> Tensor", name, parameter);
  const auto method = [=](const Tensor& x, const nb::args& given) {
    const Dims dims = take_dims(given, name);
    const Unlocked unlocked;
    return function(x, dims);
  };
  tensor.def(name, method, nb::sig(signature.c_str()), doc);
}

/// Takes `f(a, b)` as well as `f([a, b])`.
std::vector<Tensor> take_tensors(const nb::args& given) {
  const bool is_list = given.size() == 1 && !nb::isinstance<Tensor>(given[0]);
  std::vector<Tensor> tensors;
  if (!nb::try_cast(is_list ? nb::handle(given[0]) : nb::handle(given), tensors)) {
    throw nb::type_error("expected tensors, or one sequence of them");
  }
  return tensors;
}

Parts split_by(const Tensor& x, const Sizes& sizes, int axis) {
  return {std::visit([&](const auto& given) { return split(x, given, axis); }, sizes)};
}

Parts split_at(const Tensor& x, const std::variant<Tensor, std::int64_t, Integers>& at, int axis) {
  if (const auto* sections = std::get_if<std::int64_t>(&at)) {
    return {tensor_split(x, *sections, axis)};
  }
  const auto* tensor = std::get_if<Tensor>(&at);
  if (tensor == nullptr) return {tensor_split(x, std::get<Integers>(at), axis)};
  if (!is_integer(tensor->dtype()) || tensor->rank() > 1) {
    throw ArgumentError(fmt::format("tensor_split: expected integers [] or [count], but got {} {}",
                                    to_string(tensor->dtype()), to_string(tensor->shape())));
  }
  return tensor->rank() == 0 ? split_at(x, tensor->item<std::int64_t>(), axis)
                             : split_at(x, tensor->to_vector<std::int64_t>(), axis);
}

Tensor interleave(const Tensor& x, const std::variant<Tensor, std::int64_t>& repeats,
                  std::optional<int> axis, std::optional<std::int64_t> output_size) {
  if (const auto* counts = std::get_if<Tensor>(&repeats)) {
    return repeat_interleave(x, *counts, axis, output_size);
  }
  Tensor result = repeat_interleave(x, std::get<std::int64_t>(repeats), axis);
  const std::int64_t size = result.size(axis.value_or(0));
  if (output_size.value_or(size) != size) {
    throw ArgumentError(
        fmt::format("repeat_interleave: output_size must be {}, but is {}", size, *output_size));
  }
  return result;
}

void bind_views(const Operations& operations) {
  using X = const Tensor&;
  nb::class_<Tensor>& tensor = operations.tensor;
  def_with_dims(tensor, "view", &view, "shape", "As reshape, but it raises where that would copy.");
  def(
      tensor, "view_as", [](X x, X other) { return view(x, other.shape()); },
      "`view` with the shape of `other`.", "other"_a);
  def(
      tensor, "reshape_as", [](X x, X other) { return x.reshape(other.shape()); },
      "`reshape` to the shape of `other`.", "other"_a);
  def(
      tensor, "expand_as", [](X x, X other) { return x.expand(other.shape()); },
      "`expand` to the shape of `other`.", "other"_a);
  operations.both(
      "broadcast_to", [](X x, const Shape& shape) { return x.expand(shape); },
      "A view broadcast to `shape`.", "shape"_a);
  operations.both("squeeze", &squeeze,
                  "A view without those of the axes, by default all, whose size is one.",
                  "axis"_a = nb::none());
  operations.both("flatten", &flatten, "Merges axes, both ends included, in a view if it can.",
                  "start_axis"_a = 0, "end_axis"_a = -1);
  operations.both("unflatten", &unflatten, "A view with one axis split. One size may be -1.",
                  "axis"_a, "sizes"_a);
  operations.both("narrow", &narrow, "A view of `length` elements along an axis.", "axis"_a,
                  "start"_a, "length"_a);
  for (const char* name : {"movedim", "moveaxis"}) {
    operations.both(
        name, [](X x, const Dims& from, const Dims& to) { return movedim(x, from, to); },
        "A view with the `source` axes at the places `destination`.", "source"_a, "destination"_a);
  }
  for (const char* name : {"swapaxes", "swapdims"}) {
    operations.both(
        name, [](X x, int a, int b) { return x.transpose(a, b); }, "A view with two axes swapped.",
        "a"_a, "b"_a);
  }
  def(
      tensor, "unfold",
      [](X x, int axis, std::int64_t size, std::int64_t step) {
        return unfold(x, axis, size, step);
      },
      "A view of windows along an axis. A new last axis runs through each.", "axis"_a, "size"_a,
      "step"_a);
  operations.both("diagonal", &diagonal,
                  "A view of the elements [i, i + offset] of two axes, along a new last one.",
                  "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1);

  operations.module
      .def(
          "broadcast_tensors",
          [](const nb::args& given) { return Parts{broadcast_tensors(take_tensors(given))}; },
          nb::sig("def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]"),
          "Views of the tensors, in the shape that they broadcast to.")
      .def(
          "meshgrid",
          [](const nb::args& given, Given<GridIndexing> indexing) {
            return Parts{meshgrid(take_tensors(given), take<GridIndexing>(indexing))};
          },
          "tensors"_a, "indexing"_a = "ij",
          nb::sig("def meshgrid(*tensors: Tensor | collections.abc.Sequence[Tensor], indexing: "
                  "typing.Literal['ij', 'xy'] = 'ij') -> tuple[Tensor, ...]"),
          "For n vectors, n views in which vector i runs along axis i. 'xy' swaps the first two.");
}

void bind_splits(const Operations& operations) {
  const auto axis = "axis"_a = 0;
  operations.both("split", &split_by, "Views of one size but for the last, or of given sizes.",
                  "sizes"_a, axis);
  operations.both(
      "chunk",
      [](const Tensor& x, std::int64_t chunks, int along) {
        return Parts{chunk(x, chunks, along)};
      },
      "At most `chunks` views, of one size but for the last.", "chunks"_a, axis);
  operations.both("tensor_split", &split_at,
                  "So many views of nearly one size, or the views between given positions.",
                  "indices_or_sections"_a, axis);
  operations.both(
      "unbind", [](const Tensor& x, int along) { return Parts{unbind(x, along)}; },
      "A view of every slice along an axis, without that axis.", axis);
}

void bind_copies(const Operations& operations) {
  nb::module_& module = operations.module;
  nb::class_<Tensor>& tensor = operations.tensor;
  for (const char* name : {"concat", "cat"}) {
    def(module, name, &concat, "Joins tensors along an axis.", "tensors"_a, "axis"_a = 0);
  }
  def(module, "stack", &stack, "Joins tensors along a new axis.", "tensors"_a, "axis"_a = 0);

  const char* flip_doc = "A copy with the given axes reversed.";
  operations.both("flip", &flip, flip_doc, "axis"_a);
  def_with_dims(tensor, "flip", &flip, "axis", flip_doc);
  operations.both(
      "roll",
      [](const Tensor& x, const Dims& shifts, const std::optional<Dims>& axes) {
        return roll(x, shifts, axes.value_or(Dims{}));
      },
      "Moves elements along axes, and around their ends. Without an axis, in row-major order.",
      "shifts"_a, "axis"_a = nb::none());
  def_with_dims(tensor, "repeat", &repeat, "repeats", "x, so many times over along each axis.");
  const char* tile_doc = "As Tensor.repeat, but the first axes need no counts.";
  def(module, "tile", &tile, tile_doc, "x"_a, "repeats"_a);
  def_with_dims(tensor, "tile", &tile, "repeats", tile_doc);
  operations.both("repeat_interleave", &interleave,
                  "Each slice along an axis, so many times in a row. With a tensor of counts it\n"
                  "waits for their sum, unless `output_size` gives it.",
                  "repeats"_a, "axis"_a = nb::none(), nb::kw_only(), "output_size"_a = nb::none());
  def(
      module, "pad",
      [](const Tensor& x, const Integers& amounts, PadMode mode,
         const std::optional<Number>& value) {
        return pad(x, amounts, {.mode = mode, .value = value.value_or(0)});
      },
      "Pads the last axis by pad[0] before and pad[1] after, the one before it by the next pair,\n"
      "and so on. A negative amount removes elements.",
      "x"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none());

  const auto diagonal = "diagonal"_a = 0;
  operations.both("tril", &tril, "Matrices with zeros above a diagonal.", diagonal);
  operations.both("triu", &triu, "Matrices with zeros below a diagonal.", diagonal);
  operations.both("diag", &diag, "The matrix with a vector as its diagonal, or the reverse.",
                  diagonal);
  operations.both("diag_embed", &diag_embed, "Matrices with x's last axis on a diagonal.",
                  "offset"_a = 0, "axis1"_a = -2, "axis2"_a = -1);
}

}  // namespace

void bind_shaping(nb::module_& module, nb::class_<Tensor>& tensor) {
  const Operations operations{module, tensor};
  bind_views(operations);
  bind_splits(operations);
  bind_copies(operations);
}

}  // namespace tenslet::python
