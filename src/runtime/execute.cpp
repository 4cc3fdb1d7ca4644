#include "runtime/execute.hpp"

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/exchange.hpp"
#include "runtime/profiler.hpp"
#include "runtime/variants.hpp"

namespace tenslet::runtime {

struct Transaction::Pending {
  using Uses = std::vector<std::pair<std::shared_ptr<Storage>, Access>>;

  std::list<Work> work;
  /// What each item of the work computes. Kept only for a profiler.
  std::vector<ir::Problem> problems;
  /// Of all the work, which shares it.
  std::shared_ptr<Uses> uses = std::make_shared<Uses>();
};

namespace {

thread_local constinit Transaction::Pending* held_back = nullptr;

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
           std::size_t inputs, const std::shared_ptr<const Kernel>& kernel, const Launch& launch) {
  Context& context = operands.front()->storage->context();
  std::unique_lock lock(context.shared_state_mutex(), std::defer_lock);
  const auto is_shared = [](const View* output) { return output->storage->is_shared_state(); };
  if (std::ranges::any_of(operands.subspan(inputs), is_shared)) lock.lock();

  Lane& lane = context.current_lane();
  const auto access = [&](std::size_t at) { return at < inputs ? Access::read : Access::write; };
  for (std::size_t at = 0; at < operands.size(); ++at) {
    operands[at]->storage->order(lane, access(at));
  }
  if (Profiler* profiler = Profiler::current()) [[unlikely]] {
    const Profiler::Item item{{}, problem_of(primitive, operands, inputs), kernel, launch};
    profiler->run(context, lane, nullptr, {&item, 1});
  } else {
    context.backend().launch(lane.queue(), launch);
  }
  for (std::size_t at = 0; at < operands.size(); ++at) {
    operands[at]->storage->note(lane, access(at));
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

  // It lives and dies on this lane, so it needs no ordering.
  std::unique_ptr<Storage> workspace;
  if (kernel->workspace_bytes > 0) {
    workspace = std::make_unique<Storage>(context, kernel->workspace_bytes);
    launch.workspace = workspace->address();
  }
  if (held_back == nullptr) return queue(primitive, operands, inputs, kernel, launch);

  // A variant that cannot be built would otherwise be met when part of the work has been queued.
  if (const auto* variable = dynamic_cast<const HasVariants*>(kernel.get())) {
    variable->prepare_variant(launch);
  }
  Transaction::Pending::Uses& uses = *held_back->uses;
  for (std::size_t at = 0; at < operands.size(); ++at) {
    uses.emplace_back(operands[at]->storage, at < inputs ? Access::read : Access::write);
  }
  if (workspace) uses.emplace_back(std::move(workspace), Access::write);
  if (Profiler::current() != nullptr) [[unlikely]] {
    held_back->problems.push_back(problem_of(primitive, operands, inputs));
  }
  held_back->work.push_back({kernel, std::move(launch), held_back->uses});
}

Transaction::Transaction() : pending_(std::make_unique<Pending>()) { held_back = pending_.get(); }

Transaction::~Transaction() { held_back = nullptr; }

void Transaction::commit() {
  auto& [work, problems, uses] = *pending_;
  if (work.empty()) return;
  int launches = 0;
  for (const Work& item : work) launches += item.kernel->launches;
  Context& context = uses->front().first->context();
  Lane& lane = context.current_lane();
  for (const auto& [storage, access] : *uses) storage->order(lane, access);
  const auto note_uses = [&] {
    for (const auto& [storage, access] : *pending_->uses) storage->note(lane, access);
  };
  if (Profiler* profiler = Profiler::current()) [[unlikely]] {
    std::size_t queued = 0;
    try {
      for (const Work& next : work) {
        const Profiler::Item item{{}, std::move(problems[queued]), next.kernel, next.launch};
        profiler->run(context, lane, nullptr, {&item, 1});
        ++queued;
      }
    } catch (...) {
      // What was queued before the failure still runs.
      if (queued > 0) note_uses();
      throw;
    }
  } else {
    lane.launch_together(std::move(work));
  }
  note_uses();
  context.counters().launches += launches;
}

void upload(Storage& storage, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  Context& context = storage.context();
  Lane& lane = context.current_lane();
  storage.order(lane, Access::write);
  context.backend().upload(lane.queue(), storage.address(), bytes);
  storage.note(lane, Access::write);
  ++context.counters().uploads;
}

void download(const View& view, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  Context& context = view.storage->context();
  Lane& lane = context.current_lane();
  view.storage->order(lane, Access::read);
  ++context.counters().downloads;
  ++context.counters().syncs;
  lane.drain([&] { context.backend().download(lane.queue(), view.address(), bytes); });
  context.exchange().give_back();
}

}  // namespace tenslet::runtime
