// Plans a resident kernel: its phases in order, and the ring in the shared memory that they leave.
#include "backends/cuda/plan/resident.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace tenslet::cuda {
namespace resident {
namespace {

constexpr int barrier_bytes = 256;
constexpr int most_stages = barrier_bytes / 16;
constexpr int fewest_stages = 2;
/// A phase's kind is one byte.
constexpr std::size_t most_kinds = 256;

bool is_product(const Phase& phase) {
  return std::holds_alternative<ir::Matmul>(phase.primitive) ||
         std::holds_alternative<ir::QuantizedMatmul>(phase.primitive);
}

/// Whether two slots span common bytes of the scratch memory.
bool meet(const Slot& a, const Slot& b) {
  return !a.number && !b.number && a.offset < b.offset + b.layout.extent_bytes() &&
         b.offset < a.offset + a.layout.extent_bytes();
}

bool is_row_major(ir::Operand layout) {
  return ir::merge_axes({&layout, 1}, 0, layout.rank()) == 1 && layout.strides[0] == 1;
}

/// Whether a product's x has the rows of a norm's result, in their order.
bool has_same_rows(const Slot& x, const Slot& result) {
  return x.offset == result.offset && x.layout.extent_bytes() == result.layout.extent_bytes() &&
         x.layout.shape[-1] == result.layout.shape[-1] && is_row_major(x.layout) &&
         is_row_major(result.layout);
}

/// The products that take all of a norm's result as their x. There are none if anything else reads
/// it.
std::vector<const Phase*> products_after(const Phase& norm, std::span<const Phase> phases) {
  const Slot& result = norm.outputs[0];
  std::vector<const Phase*> products;
  for (const Phase& phase : phases) {
    for (const Slot& input : phase.inputs) {
      if (!meet(input, result)) continue;
      if (!is_product(phase) || &input != &phase.inputs[0] || !has_same_rows(input, result)) {
        return {};
      }
      products.push_back(&phase);
    }
  }
  return products;
}

/// A phase that has code of its own, with any norm that it does too.
struct Fused {
  const Phase* phase;
  const Phase* norm = nullptr;
};

std::vector<Fused> fuse_norms(std::span<const Phase> phases) {
  std::vector<const Phase*> norms(phases.size());
  std::vector<Fused> fused;
  for (std::size_t at = 0; at < phases.size(); ++at) {
    const Phase& phase = phases[at];
    std::vector<const Phase*> products;
    if (can_fuse_into_product(phase)) products = products_after(phase, phases.subspan(at + 1));
    for (const Phase* product : products) norms[product - phases.data()] = &phase;
    if (products.empty()) fused.push_back({&phase, norms[at]});
  }
  return fused;
}

/// TMA is for the sm90 path alone.
bool has_tma(std::span<const Phase> phases, const Target& target) {
  return target.architecture == 90 && std::ranges::none_of(phases, [](const Phase& phase) {
           const auto* matmul = std::get_if<ir::Matmul>(&phase.primitive);
           const auto* quantized = std::get_if<ir::QuantizedMatmul>(&phase.primitive);
           return (matmul != nullptr && matmul->settings.path != KernelPath::sm90) ||
                  (quantized != nullptr && quantized->path != KernelPath::sm90);
         });
}

Step clearing_step(std::int64_t bytes) {
  constexpr int threads = 256;
  const std::int64_t runs = bytes / 16;
  Step step{.name = "resident_clear",
            .header = "resident.cuh",
            .definitions = "using Kernel = resident::Clear;\n",
            .grid = {ceil_div(runs, threads), 1, 1},
            .threads = threads};
  step.parameters.add_address({.kind = Place::Kind::workspace});
  step.parameters.add(runs);
  return step;
}

/// Appends the steps to a plan that has no workspace yet. Says whether they fit the card.
bool try_plan(const ir::Resident& resident, const Target& target, int inputs, Plan& plan) {
  Step step{.name = "resident",
            .header = "resident.cuh",
            .grid = {target.multiprocessors, 1, 1},
            .threads = 32 * (warps + 1)};
  plan.reserve(resident.scratch_bytes);
  PhaseWriter writer(target, plan, inputs, step.parameters);
  std::vector<std::string> kinds;
  std::vector<std::uint32_t> program;
  std::string names;
  int memory_bytes = 0;
  int stage_bytes = 0;
  for (const auto& [phase, norm] : fuse_norms(resident.phases)) {
    const std::size_t start = step.parameters.size();
    const Code code = writer.write(*phase, norm);
    step.parameters.align(sizeof(std::uint64_t));
    const std::size_t kind = std::ranges::find(kinds, code.config) - kinds.begin();
    program.push_back(static_cast<std::uint32_t>(start / sizeof(std::uint64_t) << 8 | kind));
    if (kind < kinds.size()) continue;

    kinds.push_back(code.config);
    names += fmt::format(", Kind{}", kind);
    step.definitions += fmt::format(R"(struct Config{0} {{
{1}}};
using Kind{0} = resident::{2}<Config{0}>;
static_assert(sizeof(Kind{0}) == {3} && Kind{0}::memory_bytes == {4});

)",
                                    kind, code.config, code.type, step.parameters.size() - start,
                                    code.memory_bytes);
    memory_bytes = std::max(memory_bytes, code.memory_bytes);
    stage_bytes = std::max(stage_bytes, code.stage_bytes);
  }
  const std::size_t phase_bytes = step.parameters.size();
  for (const std::uint32_t entry : program) step.parameters.add(entry);
  step.parameters.add(std::uint32_t{0});

  const int spare_bytes = target.shared_bytes - memory_bytes - barrier_bytes;
  const int stages = std::min(spare_bytes / std::max(stage_bytes, 1), most_stages);
  const int ring_bytes = stages * stage_bytes + barrier_bytes;
  step.shared_bytes = ring_bytes + memory_bytes;
  step.definitions += fmt::format(R"(struct Config {{
  static constexpr int blocks = {};
  static constexpr int phases = {};
  static constexpr int phase_bytes = {};
  static constexpr int stages = {};
  static constexpr int stage_bytes = {};
  static constexpr int ring_bytes = {};
  static constexpr bool has_tma = {};
}};
using Kernel = resident::Program<Config{}>;
)",
                                  target.multiprocessors, program.size(), phase_bytes, stages,
                                  stage_bytes, ring_bytes, has_tma(resident.phases, target), names);

  const bool fits = stages >= fewest_stages && kinds.size() <= most_kinds &&
                    step.parameters.size() <= Parameters::capacity;
  step.is_cooperative = plan.workspace_bytes > 0;
  if (step.is_cooperative) plan.steps.push_back(clearing_step(plan.workspace_bytes));
  plan.steps.push_back(std::move(step));
  return fits;
}

}  // namespace

bool supports(const ir::Problem& problem, const Target& target) {
  const auto& resident = std::get<ir::Resident>(problem.primitive);
  Plan plan;
  return target.architecture >= 80 && std::ranges::all_of(resident.phases, can_run) &&
         try_plan(resident, target, static_cast<int>(problem.inputs.size()), plan);
}

}  // namespace resident

void add_steps(const ir::Resident& primitive, const Planning& planning) {
  const int inputs = static_cast<int>(planning.inputs.size());
  require<UnsupportedError>(resident::try_plan(primitive, planning.target, inputs, planning.plan),
                            "cuda: this decoding step does not fit a resident kernel");
}

}  // namespace tenslet::cuda
