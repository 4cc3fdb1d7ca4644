// The phases of the resident kernel: which there is code for, and their configurations.
#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "backends/cuda/plan/attention.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/quantized.hpp"
#include "backends/cuda/plan/resident.hpp"
#include "base/shape.hpp"
#include "ir/quantized.hpp"

namespace tenslet::cuda::resident {
namespace {

using Input = ir::CachedAttention::Input;

constexpr std::int64_t warp_size = 32;
constexpr std::int64_t round_columns = warps * ir::quantized::slice_columns;
/// Four rows of a round of halves.
constexpr int usual_stage_bytes = 4 * round_columns * 2;
/// Each has a quarter of the warps to finish its results.
constexpr std::int64_t most_tokens = 4;
constexpr std::int64_t most_pass_rows = 128;
/// Past these, a thread's part of x no longer fits its registers.
constexpr std::int64_t most_rounds = 16;
/// The same over several tokens. With weights of halves x stays in registers, as floats: at 16,
/// four tokens of Gemma 3 1B on an H200 take longer than eight do in a graph.
constexpr std::int64_t most_quantized_token_rounds = 32;
constexpr std::int64_t most_half_token_rounds = 8;
constexpr std::int64_t most_norm_columns = 8192;
/// A larger Map or norm is faster as a kernel of its own, with wide accesses.
constexpr std::int64_t most_elements = 1 << 18;
constexpr std::size_t most_product_operands = 12;
constexpr std::int64_t most_group = 8;
constexpr std::int64_t most_splits = 32;
/// Of attention's sums in shared memory. It leaves a card with 99 KiB room for its ring.
constexpr std::int64_t most_part_bytes = 36 << 10;

bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }

bool is_in_scratch(const Slot& slot) { return !slot.number; }

/// The kernel counts an operand's elements in 32 bits.
bool is_small(const Slot& slot) { return slot.layout.extent_bytes() < std::int64_t{1} << 31; }

/// Whether `axis` can be read in aligned runs of that many elements.
bool has_runs(const ir::Operand& layout, int axis, std::int64_t run) {
  for (int other = 0; other < layout.rank(); ++other) {
    if (other != axis && layout.shape[other] > 1 && layout.strides[other] % run != 0) return false;
  }
  return layout.strides[axis] == 1 && layout.shape[axis] % run == 0 &&
         layout.alignment >= run * static_cast<std::int64_t>(size_of(layout.dtype));
}

bool is_readable_row(const Slot& slot) { return has_runs(slot.layout, slot.layout.rank() - 1, 4); }

bool can_run_product(const Phase& phase, KernelPath path) {
  const ir::Operand& x = phase.inputs[0].layout;
  const ir::Operand& weights = phase.inputs[1].layout;
  if (phase.inputs.size() + phase.outputs.size() > most_product_operands) return false;
  if (path == KernelPath::simt || !is_half(x.dtype) || x.rank() != 2) return false;
  const bool is_quantized = std::holds_alternative<ir::QuantizedMatmul>(phase.primitive);
  const std::int64_t tokens = x.shape[0];
  const std::int64_t rounds = ceil_div(x.shape[1], round_columns);
  const std::int64_t most = is_quantized ? most_quantized_token_rounds : most_half_token_rounds;
  return tokens <= most_tokens && rounds <= most_rounds &&
         (tokens == 1 || tokens * rounds <= most) && is_readable_row(phase.inputs[0]) &&
         is_small(phase.inputs[0]) && phase.outputs[0].layout.shape[1] <= 4 * most_elements &&
         !is_in_scratch(phase.inputs[1]) && (is_quantized || has_runs(weights, 0, 8)) &&
         std::ranges::all_of(std::span(phase.inputs).subspan(2), is_small);
}

bool can_run_attention(const Phase& phase, KernelPath path) {
  const std::span inputs(phase.inputs);
  const ir::Operand& q = inputs[Input::q].layout;
  const auto has_rows = [](const Slot& slot) {
    const auto run = 16 / static_cast<std::int64_t>(size_of(slot.layout.dtype));
    return has_runs(slot.layout, slot.layout.rank() - 1, run);
  };
  const std::int64_t dim = q.shape[2];
  const auto has_no_gaps = [&](const Slot& slot) { return slot.layout.strides[2] == dim; };
  const std::int64_t capacity =
      inputs[Input::page_table].layout.shape[1] * inputs[Input::key_cache].layout.shape[2];
  return path != KernelPath::simt && inputs.size() == Input::starts && is_half(q.dtype) &&
         dim % warp_size == 0 && q.shape[1] <= most_group * inputs[Input::k].layout.shape[1] &&
         capacity < std::int64_t{1} << 30 && std::ranges::all_of(inputs.last(2), has_no_gaps) &&
         std::ranges::all_of(inputs.first(3), is_small) &&
         std::ranges::all_of(inputs.first(3), has_rows) &&
         std::ranges::all_of(inputs.last(2), has_rows) &&
         std::ranges::none_of(inputs.subspan(Input::lengths), is_in_scratch) &&
         is_small(phase.outputs[0]);
}

/// An `Operand` of kernels/resident_operands.cuh.
std::string print_operand(const Slot& slot) {
  ir::Operand layout = slot.layout;
  const int rank = ir::merge_axes({&layout, 1}, 0, layout.rank());
  std::string axes;
  for (int axis = rank - 1; axis >= 0; --axis) {
    axes += fmt::format(", resident::Axis<{}, {}>", axis > 0 ? layout.shape[axis] : 0,
                        layout.strides[axis]);
  }
  return fmt::format("resident::Operand<{}, {}, {}{}>", type_name(layout.dtype),
                     is_in_scratch(slot), slot.result, axes);
}

template <class T>
std::string constant(std::string_view name, T value) {
  return fmt::format("  static constexpr {} {} = {};\n", std::is_same_v<T, bool> ? "bool" : "int",
                     name, value);
}

void add_int(Parameters& parameters, std::int64_t value) {
  parameters.add(static_cast<std::int32_t>(value));
}

}  // namespace

bool can_run(const Phase& phase) {
  if (const auto* matmul = std::get_if<ir::Matmul>(&phase.primitive)) {
    return can_run_product(phase, matmul->settings.path) &&
           std::ranges::all_of(phase.outputs, is_small);
  }
  if (const auto* matmul = std::get_if<ir::QuantizedMatmul>(&phase.primitive)) {
    return can_run_product(phase, matmul->path) && std::ranges::all_of(phase.outputs, is_small);
  }
  if (const auto* attention = std::get_if<ir::CachedAttention>(&phase.primitive)) {
    return can_run_attention(phase, attention->path);
  }
  const Shape& shape = phase.outputs[0].layout.shape;
  if (std::holds_alternative<ir::Norm>(phase.primitive) && shape[-1] > most_norm_columns) {
    return false;
  }
  return element_count(shape) <= most_elements && std::ranges::all_of(phase.inputs, is_small) &&
         std::ranges::all_of(phase.outputs, is_small);
}

bool can_fuse_into_product(const Phase& phase) {
  const auto* norm = std::get_if<ir::Norm>(&phase.primitive);
  if (norm == nullptr || norm->centred || norm->has_residual || norm->has_bias) return false;
  return phase.outputs.size() == 1 && is_in_scratch(phase.outputs[0]) &&
         is_readable_row(phase.outputs[0]) && std::ranges::all_of(phase.inputs, is_readable_row);
}

Code PhaseWriter::write(const Phase& phase, const Phase* norm) {
  if (const auto* map = std::get_if<ir::Map>(&phase.primitive)) return write_map(phase, *map);
  if (const auto* own = std::get_if<ir::Norm>(&phase.primitive)) return write_norm(phase, *own);
  if (const auto* matmul = std::get_if<ir::Matmul>(&phase.primitive)) {
    return write_product(phase, matmul->epilogue, norm);
  }
  if (const auto* matmul = std::get_if<ir::QuantizedMatmul>(&phase.primitive)) {
    return write_product(phase, matmul->epilogue, norm);
  }
  return write_attention(phase);
}

Place PhaseWriter::place_of(const Slot& slot, bool is_output) const {
  if (is_in_scratch(slot)) return {.kind = Place::Kind::workspace, .offset = slot.offset};
  return {.operand = *slot.number + (is_output ? inputs_ : 0)};
}

/// Adds an `Operands`, and gives its member of the `Config`.
std::string PhaseWriter::add_operands(std::string_view name, std::span<const Slot> slots,
                                      bool are_outputs) {
  std::string list;
  for (const Slot& slot : slots) {
    parameters_.add_address(place_of(slot, are_outputs));
    list += (list.empty() ? "" : ", ") + print_operand(slot);
  }
  if (slots.empty()) parameters_.add(std::uint64_t{0});
  return fmt::format("  using {} = resident::Operands<{}>;\n", name, list);
}

/// The same for an expression's inputs, outputs and scalars.
std::string PhaseWriter::add_elementwise(std::string_view name, const ir::Expr& expr,
                                         const Phase& phase, std::size_t first_input) {
  std::string config = add_operands("Inputs", std::span(phase.inputs).subspan(first_input));
  config += add_operands("Outputs", phase.outputs, true);
  parameters_.add_scalars(expr.scalar_count(), phase.first_scalar);
  std::vector<View> results(expr.results.size());
  for (const Slot& output : phase.outputs) results[output.result].dtype = output.layout.dtype;
  return config + constant("results", results.size()) + print_expr(name, expr, results);
}

Code PhaseWriter::write_map(const Phase& phase, const ir::Map& map) {
  Code code{.type = "Map", .config = add_elementwise("Body", map.body, phase, 0)};
  const std::int64_t count = element_count(phase.outputs[0].layout.shape);
  add_int(parameters_, count);
  add_int(parameters_, next_warp_);
  next_warp_ =
      (next_warp_ + ceil_div(count, warp_size)) % (std::int64_t{warps} * target_.multiprocessors);
  return code;
}

Code PhaseWriter::write_norm(const Phase& phase, const ir::Norm& norm) {
  const Shape& shape = phase.outputs[0].layout.shape;
  const std::int64_t rows = element_count(shape) / shape[-1];
  std::vector<Slot> inputs = phase.inputs;
  for (Slot& vector : std::span(inputs).subspan(norm.has_residual ? 2 : 1)) {
    vector.layout.shape = {rows, shape[-1]};
    vector.layout.strides = {0, vector.layout.strides[0]};
  }
  Code code{.type = "Norm", .config = add_operands("Inputs", inputs), .memory_bytes = 4 * warps};
  code.config += add_operands("Outputs", phase.outputs, true) + constant("columns", shape[-1]) +
                 constant("centred", norm.centred) + constant("has_residual", norm.has_residual) +
                 constant("has_weight", norm.has_weight) + constant("has_bias", norm.has_bias);
  parameters_.add_scalar(phase.first_scalar);
  add_int(parameters_, rows);
  add_int(parameters_, next_block_);
  next_block_ = (next_block_ + rows) % target_.multiprocessors;
  return code;
}

Code PhaseWriter::write_product(const Phase& phase, const ir::Expr& epilogue, const Phase* norm) {
  const ir::Operand& weights = phase.inputs[1].layout;
  const std::int64_t rows = phase.outputs[0].layout.shape[1];
  const std::int64_t columns = phase.inputs[0].layout.shape[1];
  const std::int64_t tokens = phase.inputs[0].layout.shape[0];
  const std::int64_t pass_rows =
      std::min(round_up(ceil_div(rows, target_.multiprocessors), warp_size), most_pass_rows);

  Code code{.type = "Product",
            .memory_bytes = static_cast<int>(4 * tokens * (pass_rows + 1) * warps)};
  parameters_.add_address(place_of(phase.inputs[1], false));
  if (const auto* matmul = std::get_if<ir::QuantizedMatmul>(&phase.primitive)) {
    const ir::quantized::Layout layout = ir::quantized::layout_of(matmul->format);
    const int slice_bytes =
        layout.scaling == ir::quantized::Scaling::two_level_symmetric ? 320 : 288;
    code.config = fmt::format("  using Weights = resident::QuantizedWeights<{}, {}, {}>;\n",
                              type_name(matmul->format), tokens, columns);
    code.memory_bytes +=
        static_cast<int>(tokens * ceil_div(columns, round_columns)) * warps * slice_bytes;
    code.stage_bytes = warps * static_cast<int>(layout.block_bytes());
  } else {
    parameters_.add(weights.strides[1]);
    code.config = fmt::format("  using Weights = resident::HalfWeights<{}, {}, {}, {}>;\n",
                              type_name(weights.dtype), tokens, rows, columns);
    code.stage_bytes = usual_stage_bytes;
  }
  code.config += add_operands(
      "Row", norm != nullptr ? std::span(norm->inputs) : std::span(phase.inputs).first(1));
  code.config += add_elementwise("Epilogue", epilogue, phase, 2) + constant("rows", rows) +
                 constant("columns", columns) + constant("tokens", tokens) +
                 constant("pass_rows", pass_rows) + constant("has_norm", norm != nullptr);
  parameters_.add_scalars(norm != nullptr ? 1 : 0, norm != nullptr ? norm->first_scalar : 0);
  next_warp_ = next_block_ = 0;
  return code;
}

Code PhaseWriter::write_attention(const Phase& phase) {
  const ir::Operand& q = phase.inputs[Input::q].layout;
  const ir::Operand& cache = phase.inputs[Input::key_cache].layout;
  const auto [batch, heads, dim] = std::array{q.shape[0], q.shape[1], q.shape[2]};
  const std::int64_t key_heads = cache.shape[1];
  const std::int64_t group = heads / key_heads;
  const std::int64_t spare = target_.multiprocessors / (batch * key_heads);
  const auto splits = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(spare, 1, most_splits))));
  const std::int64_t part_bytes = 4 * (dim + 2);
  std::int64_t key_warps = dim > 128 ? warps / 2 : warps;
  if (group * key_warps * part_bytes > most_part_bytes) key_warps /= 2;

  const auto element_bytes = static_cast<std::int64_t>(size_of(cache.dtype));
  const std::int64_t token_bytes = 2 * dim * (group + element_bytes);
  const auto stage_keys = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(usual_stage_bytes / (2 * dim * element_bytes))));

  const std::span outputs(phase.outputs);
  Code code{.type = "Attention",
            .config = add_operands("Inputs", std::span(phase.inputs).first(3)),
            .memory_bytes = static_cast<int>(token_bytes + group * key_warps * part_bytes),
            .stage_bytes = usual_stage_bytes};
  code.config += add_operands("Outputs", outputs.first(outputs.size() - 2), true) +
                 fmt::format("  using Element = {};\n  using Stored = {};\n", type_name(q.dtype),
                             type_name(cache.dtype)) +
                 constant("batch", batch) + constant("dim", dim) +
                 constant("key_heads", key_heads) + constant("group", group) +
                 constant("splits", splits) + constant("stage_keys", stage_keys) +
                 constant("key_warps", key_warps);
  for (const Slot& slot : outputs.last(2))
    add_heads(parameters_, {slot.layout, place_of(slot, true)});
  const auto input = [&](Input at) {
    return View{phase.inputs[at].layout, place_of(phase.inputs[at], false)};
  };
  const View tokens{{.shape = {1, key_heads, batch, dim}, .strides = {}}, {}};
  add_pages(parameters_, {tokens, tokens, input(Input::lengths), input(Input::page_table)},
            cache.shape, phase.first_scalar + 1);
  parameters_.add_address(plan_.reserve(batch * heads * splits * part_bytes));
  parameters_.add_scalar(phase.first_scalar);
  return code;
}

}  // namespace tenslet::cuda::resident
