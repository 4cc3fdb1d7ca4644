// Map, Copy and Gather: the kernels that visit each output element once.
#include <algorithm>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::webgpu {
namespace {

/// Below this size along either axis, the caches serve a transposition as well as strips do.
constexpr std::int64_t min_transposed_size = 16;
/// With 256 threads, a square of 32 elements.
constexpr std::int64_t transposing_strip_packets = 8;

bool runs_down(const Space& space, const Operand& operand, std::size_t axis) {
  return operand.strides[axis] == 1 && space.stride(operand, "column") > 1 &&
         std::min(space.axes[axis].size, space.count("column")) >= min_transposed_size;
}

bool is_transposed(const Space& space, std::size_t axis) {
  return std::ranges::any_of(
      space.operands, [&](const Operand& operand) { return runs_down(space, operand, axis); });
}

/// Tells shaders/cast.wgsl about a dtype.
void describe(Step& step, const std::string& side, DType dtype) {
  const bool is_unsigned =
      dtype == bool_ || dtype == uint8 || dtype == uint16 || dtype == uint32 || dtype == uint64;
  const int fraction_bits = dtype == float64       ? 52
                            : dtype == float32     ? 23
                            : dtype == float16     ? 10
                            : dtype == bfloat16    ? 7
                            : dtype == float8_e4m3 ? 3
                            : dtype == float8_e5m2 ? 2
                                                   : 0;
  step.define(side + ".bits", static_cast<std::int64_t>(8 * size_of(dtype)));
  step.define(side + ".fraction_bits", fraction_bits);
  step.define(side + ".is_signed", !is_unsigned);
  step.define(side + ".is_bool", dtype == bool_);
}

}  // namespace

std::int64_t add_words(Space& space, std::string_view stem, const View& view, Space::Runs runs) {
  const std::vector<View> words = words_of(view);
  for (std::size_t at = 0; at < words.size(); ++at) {
    space.read(numbered(stem, at), words[at], runs).is_written = stem == "output";
  }
  return std::ssize(words);
}

void arrange_elements(Space& space, std::string_view leader) {
  space.simplify("row", leader);
  space.separate("row", "column");
  for (const std::size_t axis : space.axes_of({"row"})) {
    if (is_transposed(space, axis)) return space.move_to_end(axis);
  }
}

Step& add_element_step(std::string name, std::string_view shader, const Space& piece,
                       const Planning& planning) {
  const std::int64_t packets = packets_in(piece.count("column"));
  const bool has_strips = is_transposed(piece, piece.axes_of({"row"}).back());
  const std::int64_t strip = has_strips ? transposing_strip_packets : packets;
  Step& step = add_step(std::move(name), shader, piece, planning);
  step.add_parameter("strip_packets", strip);
  step.set_grid(ceil_div(piece.count("row") * round_up(packets, strip), max_threads), max_threads);
  return step;
}

void add_copy(Space space, const Planning& planning) {
  arrange_elements(space, "output0");
  for_each_piece("copy", space, {"row", "column"}, planning, [&](const Space& piece) {
    Step& step = add_element_step("copy", "copy.wgsl", piece, planning);
    step.define("words", std::ssize(piece.operands) / 2);
  });
}

void add_conversion(const View& from, const View& to, const Planning& planning) {
  add_steps(ir::Map{ir::Expr::identity(ir::Type::f32)}, planning.with({&from, 1}, {&to, 1}));
}

void add_steps(const ir::Map& map, const Planning& planning) {
  const Shape& shape = planning.outputs.front().shape;
  const Space::Run rows{"row", shape.size()};
  Space space;
  for (std::size_t at = 0; at < planning.inputs.size(); ++at) {
    add_values(space, numbered("input", at), planning.inputs[at], {rows});
  }
  for (std::size_t at = 0; at < planning.outputs.size(); ++at) {
    add_values(space, numbered("output", at), planning.outputs[at], {rows}, true);
  }
  if (map.body.uses_position()) space.read("position", positions_in(shape), {rows});
  arrange_elements(space, "output0");
  for_each_piece("map", space, {"row", "column"}, planning, [&](const Space& piece) {
    add_expression(add_element_step("map", "map.wgsl", piece, planning), map.body);
  });
}

void add_steps(const ir::Copy& /*copy*/, const Planning& planning) {
  const View& input = planning.inputs.front();
  const View& output = planning.outputs.front();
  Space space;
  add_words(space, "input", input, {{"row", input.rank()}});
  add_words(space, "output", output, {{"row", output.rank()}});
  if (input.dtype == output.dtype) return add_copy(std::move(space), planning);

  arrange_elements(space, "output0");
  for_each_piece("cast", space, {"row", "column"}, planning, [&](const Space& piece) {
    Step& step = add_element_step("cast", "cast.wgsl", piece, planning);
    describe(step, "source", input.dtype);
    describe(step, "result", output.dtype);
  });
}

void add_steps(const ir::Gather& /*gather*/, const Planning& planning) {
  const Space::Run rows{"row", planning.outputs.front().rank()};
  Space space;
  const std::int64_t words = add_words(space, "input", planning.inputs[0], {rows, {"picked"}});
  const std::int64_t index_words = add_words(space, "index", planning.inputs[1], {rows});
  add_words(space, "output", planning.outputs.front(), {rows});
  space.simplify("row", "output0");
  if (space.stride(space.operand("index0"), "row") == 0) {
    space.separate("row", "column");
  } else {
    space.add_axis("column");
  }

  for (const Space& slice : slices_of("gather", space, {"picked"}, planning.target)) {
    for_each_piece("gather", slice, {"row", "column"}, planning, [&](const Space& piece) {
      Step& step = add_element_step("gather", "gather.wgsl", piece, planning);
      step.define("words", words);
      step.define("index_words", index_words);
      step.add_parameter("size", space.count("picked"));
      step.add_parameter("first_picked", piece.axis("picked").first);
      step.add_scalars(1);
      step.add_fault();
    });
  }
}

}  // namespace tenslet::webgpu
