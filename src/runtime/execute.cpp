#include "runtime/execute.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "ir/indexer.hpp"
#include "runtime/derived.hpp"
#include "runtime/exchange.hpp"
#include "runtime/faults.hpp"
#include "runtime/profiler.hpp"
#include "runtime/variants.hpp"

namespace tenslet::runtime {

struct Transaction::Pending {
  std::vector<Launch> launches;
  /// One for each launch.
  std::vector<std::shared_ptr<const Kernel>> kernels;
  /// Likewise, but kept only for a profiler.
  std::vector<ir::Problem> problems;
  std::vector<std::pair<std::shared_ptr<Storage>, Access>> uses;
  bool checks_indices = false;
};

namespace {

thread_local constinit Transaction::Pending* pending_work = nullptr;

std::vector<const ir::Operand*> layouts_of(std::span<const View* const> operands) {
  std::vector<const ir::Operand*> layouts(operands.size());
  std::ranges::transform(operands, layouts.begin(), [](const View* view) { return &view->layout; });
  return layouts;
}

ir::Problem problem_of(const ir::Primitive& primitive, std::span<const View* const> operands,
                       std::size_t inputs) {
  return ProblemRef{primitive, layouts_of(operands), inputs}.copy();
}

void queue(const ir::Primitive& primitive, std::span<const View* const> operands,
           std::size_t inputs, const std::shared_ptr<const Kernel>& kernel, Launch& launch) {
  Context& context = operands.front()->storage->context();
  std::unique_lock lock(context.shared_state_mutex(), std::defer_lock);
  const auto is_shared = [](const View* output) { return output->storage->is_shared_state(); };
  if (std::ranges::any_of(operands.subspan(inputs), is_shared)) lock.lock();

  StreamTimeline& timeline = context.current_timeline();
  const auto access = [&](std::size_t at) { return at < inputs ? Access::read : Access::write; };
  FaultRouting faults;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    operands[at]->storage->order(timeline, access(at));
    faults.use(*operands[at]->storage);
  }
  faults.choose_slot(context, ir::checks_indices(primitive));
  faults.bind(launch);
  const ReadOnlyInputs read_only([read = operands.first(inputs)](std::uintptr_t address) {
    const auto found = std::ranges::find_if(
        read, [&](const View* input) { return ReadOnlyInputs::holds(*input->storage, address); });
    return found == read.end() ? nullptr : (*found)->storage.get();
  });
  if (Profiler* profiler = Profiler::current()) [[unlikely]] {
    const Profiler::Item item{{}, problem_of(primitive, operands, inputs), kernel, launch};
    profiler->run(context, timeline, nullptr, {&item, 1});
  } else {
    context.backend().launch(timeline.queue(), launch);
  }
  const Taint taint = faults.note_queued();
  for (std::size_t at = 0; at < operands.size(); ++at) {
    operands[at]->storage->note(timeline, access(at), taint);
  }
  context.counters().launches += kernel->launches;
}

}  // namespace

void execute(const ir::Primitive& primitive, std::span<const View* const> operands,
             std::size_t inputs, std::span<const ir::Word> scalars) {
  Context& context = operands.front()->storage->context();
  const std::shared_ptr<const Kernel> kernel =
      context.kernel_for({primitive, layouts_of(operands), inputs});
  Launch launch{.kernel = kernel.get(),
                .operands = std::vector<Address>(operands.size()),
                .scalars = {scalars.begin(), scalars.end()}};
  std::ranges::transform(operands, launch.operands.begin(), &View::address);

  // It lives and dies on this timeline, so it needs no ordering.
  std::unique_ptr<Storage> workspace;
  if (kernel->workspace_bytes > 0) {
    workspace = std::make_unique<Storage>(context, kernel->workspace_bytes);
    launch.workspace = workspace->address();
  }
  if (pending_work == nullptr) return queue(primitive, operands, inputs, kernel, launch);

  // A variant that cannot be built would otherwise be met when part of the work has been queued.
  if (const auto* variable = dynamic_cast<const HasVariants*>(kernel.get())) {
    variable->prepare_variant(launch);
  }
  auto& uses = pending_work->uses;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    uses.emplace_back(operands[at]->storage, at < inputs ? Access::read : Access::write);
  }
  if (workspace) uses.emplace_back(std::move(workspace), Access::write);
  if (Profiler::current() != nullptr) [[unlikely]] {
    pending_work->problems.push_back(problem_of(primitive, operands, inputs));
  }
  pending_work->checks_indices |= ir::checks_indices(primitive);
  pending_work->kernels.push_back(kernel);
  pending_work->launches.push_back(std::move(launch));
}

Transaction::Transaction() : pending_(std::make_unique<Pending>()) {
  pending_work = pending_.get();
}

Transaction::~Transaction() { pending_work = nullptr; }

void Transaction::commit() {
  auto& [launches, kernels, problems, uses, checks_indices] = *pending_;
  if (launches.empty()) return;
  Context& context = uses.front().first->context();
  StreamTimeline& timeline = context.current_timeline();
  FaultRouting faults;
  for (const auto& [storage, access] : uses) {
    storage->order(timeline, access);
    faults.use(*storage);
  }
  faults.choose_slot(context, checks_indices);
  for (Launch& launch : launches) faults.bind(launch);

  if (Profiler* profiler = Profiler::current()) [[unlikely]] {
    std::vector<Profiler::Item> items;
    items.reserve(launches.size());
    for (std::size_t at = 0; at < launches.size(); ++at) {
      items.push_back({{}, std::move(problems[at]), kernels[at], std::move(launches[at])});
    }
    profiler->run(context, timeline, nullptr, items);
  } else {
    context.backend().launch_all(timeline.queue(), launches);
  }
  const Taint taint = faults.note_queued();
  for (const auto& [storage, access] : uses) storage->note(timeline, access, taint);
  for (const auto& kernel : kernels) context.counters().launches += kernel->launches;
}

void upload(Storage& storage, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  Context& context = storage.context();
  StreamTimeline& timeline = context.current_timeline();
  storage.order(timeline, Access::write);
  context.backend().upload(timeline.queue(), storage.address(), bytes);
  storage.note(timeline, Access::write);
  ++context.counters().uploads;
}

void download(const View& view, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  Context& context = view.storage->context();
  StreamTimeline& timeline = context.current_timeline();
  view.storage->order(timeline, Access::read);
  ++context.counters().downloads;
  ++context.counters().syncs;
  timeline.drain([&] { context.backend().download(timeline.queue(), view.address(), bytes); });
  context.exchange().give_back();
  report_faults(*context.current_stream(), view.storage->taint());
}

}  // namespace tenslet::runtime
