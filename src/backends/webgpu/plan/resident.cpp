// Resident. WebGPU's workgroups cannot wait for one another, so the phases run as dispatches. With
// the whole decoding step in view, though, products and attention take in the small phases beside
// them, as fusion.hpp describes. A Llama layer then has six dispatches, and not eleven.
#include <algorithm>
#include <optional>
#include <span>
#include <type_traits>
#include <variant>
#include <vector>

#include "backends/webgpu/plan/fusion.hpp"
#include "base/shape.hpp"

namespace tenslet::webgpu {
namespace {

using Slot = ir::Resident::Slot;

template <class Primitive>
constexpr bool is_product =
    std::is_same_v<Primitive, ir::Matmul> || std::is_same_v<Primitive, ir::QuantizedMatmul>;

/// A phase, with the places of its operands.
struct Phase {
  decltype(ir::Resident::Phase::primitive) primitive;
  int first_scalar = 0;
  std::vector<View> inputs;
  std::vector<View> outputs;
  /// The second places of results that have two, each after the first.
  std::vector<std::pair<View, View>> copies;

  ProductFusion fusion;
  std::optional<Rotation> rotation;
  /// Whether other phases do its work.
  bool is_absorbed = false;
};

bool is_passed(const View& view) { return view.place.kind == Place::Kind::workspace; }

std::int64_t bytes_of(const View& view, std::int64_t elements) {
  return elements * static_cast<std::int64_t>(size_of(view.dtype));
}

/// The view as [rows, columns], if its last axis has that many and at most one other has the rows.
std::optional<View> as_matrix(View view, std::int64_t rows, std::int64_t columns) {
  if (view.rank() == 0 || view.shape[-1] != columns) return std::nullopt;
  if (element_count(view.shape) != rows * columns) return std::nullopt;
  std::int64_t pitch = 0;
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (view.shape[axis] != rows) return std::nullopt;
    pitch = view.strides[axis];
  }
  view.strides = {pitch, view.strides[-1]};
  view.shape = {rows, columns};
  return view;
}

/// Whether `view` is `rows` runs of `columns` elements, `pitch` apart, that start `skipped`
/// elements after `origin` does.
bool lies_at(const View& view, const View& origin, std::int64_t skipped, std::int64_t columns,
             std::int64_t rows = 1, std::int64_t pitch = 0) {
  const std::optional<View> matrix = as_matrix(view, rows, columns);
  return matrix && is_passed(view) && is_passed(origin) && view.dtype == origin.dtype &&
         view.place.offset == origin.place.offset + bytes_of(origin, skipped) &&
         (rows == 1 || matrix->strides[0] == pitch) && matrix->strides[1] == 1;
}

class Lowering {
 public:
  Lowering(const ir::Resident& resident, const Planning& planning) : planning_(planning) {
    const Place scratch = planning.plan.reserve(resident.scratch_bytes);
    const auto view_of = [&](const Slot& slot, std::span<const View> operands) -> View {
      if (slot.number) return operands[*slot.number];
      return {slot.layout, {.kind = scratch.kind, .offset = scratch.offset + slot.offset}};
    };
    for (const ir::Resident::Phase& given : resident.phases) {
      Phase& phase = phases_.emplace_back(Phase{given.primitive, given.first_scalar});
      for (const Slot& slot : given.inputs) phase.inputs.push_back(view_of(slot, planning.inputs));
      for (const Slot& slot : given.outputs) {
        const View view = view_of(slot, planning.outputs);
        if (slot.result < std::ssize(phase.outputs)) {
          phase.copies.emplace_back(phase.outputs[slot.result], view);
        } else {
          phase.outputs.push_back(view);
        }
      }
    }
  }

  void fuse() {
    // A product takes its gating first, since that changes where its scalars start.
    for (std::size_t at = 1; at < phases_.size(); ++at) {
      fuse_gating(phases_[at - 1], phases_[at]);
      fuse_rotation(phases_[at - 1], phases_[at]);
    }
    for (Phase& phase : phases_) fuse_norm(phase);
  }

  void add_steps() const {
    Plan& plan = planning_.plan;
    const std::int64_t passed_bytes = plan.workspace_bytes;
    std::int64_t most_bytes = passed_bytes;
    for (const Phase& phase : phases_) {
      if (phase.is_absorbed) continue;
      plan.workspace_bytes = passed_bytes;
      const std::size_t first = plan.steps.size();
      add_phase(phase);
      for (Step& step : std::span(plan.steps).subspan(first)) step.skip_scalars(phase.first_scalar);
      most_bytes = std::max(most_bytes, plan.workspace_bytes);
    }
    plan.workspace_bytes = most_bytes;
  }

 private:
  Planning planning_of(const Phase& phase) const {
    return planning_.with(phase.inputs, phase.outputs);
  }

  void add_phase(const Phase& phase) const {
    const Planning planning = planning_of(phase);
    std::visit(
        [&]<class Primitive>(const Primitive& primitive) {
          if constexpr (is_product<Primitive>) {
            const ProductFusion& fusion = phase.fusion;
            if (fusion.norm || fusion.is_gated) return add_fused(primitive, fusion, planning);
          }
          phase.rotation ? add_fused(*phase.rotation, planning)
                         : webgpu::add_steps(primitive, planning);
        },
        phase.primitive);
    for (const auto& [from, to] : phase.copies) {
      webgpu::add_steps(ir::Copy{}, planning_.with({&from, 1}, {&to, 1}));
    }
  }

  /// The epilogue of a product that can take a fusion, or null.
  ir::Expr* fusable_epilogue(Phase& phase, bool is_gated) const {
    return std::visit(
        [&]<class Primitive>(Primitive& primitive) -> ir::Expr* {
          if constexpr (is_product<Primitive>) {
            const bool is_one_row = phase.inputs[0].rank() == 2 && phase.inputs[0].shape[0] == 1;
            if (is_one_row && can_fuse(primitive, planning_of(phase), is_gated)) {
              return &primitive.epilogue;
            }
          }
          return nullptr;
        },
        phase.primitive);
  }

  /// The phases that may read a phase's results, once for each such input. There are none if the
  /// results are seen from outside too.
  std::vector<Phase*> readers_of(const Phase& writer) {
    std::vector<Phase*> readers;
    if (!writer.copies.empty() || !std::ranges::all_of(writer.outputs, is_passed)) return readers;
    for (Phase& phase : phases_) {
      for (const View& input : phase.inputs) {
        const auto meets = [&](const View& output) {
          return input.place.offset < output.place.offset + output.extent_bytes() &&
                 output.place.offset < input.place.offset + input.extent_bytes();
        };
        if (is_passed(input) && std::ranges::any_of(writer.outputs, meets))
          readers.push_back(&phase);
      }
    }
    return readers;
  }

  /// For a Map of the two halves of a product.
  void fuse_gating(Phase& product, Phase& gating) {
    const auto* map = std::get_if<ir::Map>(&gating.primitive);
    if (map == nullptr || gating.inputs.size() != 2 || gating.outputs.size() != 1) return;
    ir::Expr* const epilogue = fusable_epilogue(product, true);
    if (epilogue == nullptr || *epilogue != ir::Expr::identity(ir::Type::f32)) return;
    if (map->body.uses_position() || loop_rounds(map->body) > 0) return;

    const View& whole = product.outputs.front();
    const std::int64_t half = whole.shape[1] / 2;
    const bool is_swapped = lies_at(gating.inputs[1], whole, 0, half);
    if (!lies_at(whole, whole, 0, 2 * half) ||
        !lies_at(gating.inputs[is_swapped ? 1 : 0], whole, 0, half) ||
        !lies_at(gating.inputs[is_swapped ? 0 : 1], whole, half, half) ||
        readers_of(product) != std::vector{&gating, &gating}) {
      return;
    }
    *epilogue = map->body;
    for (ir::Instruction& instruction : epilogue->code) {
      if (is_swapped && instruction.op == ir::Op::input) instruction.immediate ^= 1;
    }
    product.outputs = {as_matrix(gating.outputs.front(), 1, half).value()};
    product.copies = gating.copies;
    product.first_scalar = gating.first_scalar;
    product.fusion.is_gated = true;
    gating.is_absorbed = true;
  }

  /// For an RMS norm that only products read.
  void fuse_norm(Phase& phase) {
    const auto* norm = std::get_if<ir::Norm>(&phase.primitive);
    if (norm == nullptr || norm->centred || norm->has_residual || norm->has_bias) return;
    const std::int64_t depth = phase.inputs[0].shape[-1];
    const std::optional<View> row = as_matrix(phase.inputs[0], 1, depth);
    const View& result = phase.outputs.front();
    const std::vector<Phase*> readers = readers_of(phase);
    const auto takes_it = [&](Phase* reader) {
      return (reader->fusion.is_gated || fusable_epilogue(*reader, false) != nullptr) &&
             lies_at(reader->inputs[0], result, 0, depth) &&
             std::ranges::count(readers, reader) == 1;
    };
    if (!row || !lies_at(result, result, 0, depth)) return;
    if (readers.empty() || !std::ranges::all_of(readers, takes_it)) return;

    for (Phase* reader : readers) {
      reader->inputs[0] = *row;
      reader->fusion.norm = {
          .weight = norm->has_weight ? std::optional(phase.inputs[1]) : std::nullopt,
          .epsilon = phase.first_scalar - reader->first_scalar};
    }
    phase.is_absorbed = true;
  }

  /// For a Map that gives attention its queries and keys.
  void fuse_rotation(Phase& phase, Phase& attention) {
    const auto* map = std::get_if<ir::Map>(&phase.primitive);
    if (map == nullptr || phase.outputs.size() != 2) return;
    if (!std::holds_alternative<ir::CachedAttention>(attention.primitive)) return;
    if (map->body.uses_position() || map->body.scalar_count() > 0) return;

    const View& q = attention.inputs[ir::CachedAttention::q];
    const View& k = attention.inputs[ir::CachedAttention::k];
    const std::int64_t dim = q.shape[2];
    const std::int64_t heads = q.shape[1] + k.shape[1];
    const auto holds_half = [&](int result, int half) {
      return lies_at(phase.outputs[result], q, half * dim / 2, dim / 2, heads, dim);
    };
    Rotation rotation{.body = map->body, .first_half = holds_half(0, 0) ? 0 : 1};
    if (!holds_half(rotation.first_half, 0) || !holds_half(1 - rotation.first_half, 1) ||
        !lies_at(q, q, 0, dim, q.shape[1], dim) ||
        !lies_at(k, q, q.shape[1] * dim, dim, k.shape[1], dim) ||
        readers_of(phase) != std::vector{&attention, &attention}) {
      return;
    }
    for (const View& input : phase.inputs) {
      rotation.inputs.push_back(as_matrix(input, heads, dim / 2).value());
    }
    if (!can_fuse(rotation, planning_of(attention))) return;
    attention.rotation = std::move(rotation);
    phase.is_absorbed = true;
  }

  const Planning& planning_;
  std::vector<Phase> phases_;
};

}  // namespace

void add_steps(const ir::Resident& resident, const Planning& planning) {
  Lowering lowering(resident, planning);
  lowering.fuse();
  lowering.add_steps();
  planning.plan.name = "decoding_step";
}

}  // namespace tenslet::webgpu
