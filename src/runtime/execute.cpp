#include "runtime/execute.hpp"

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/exchange.hpp"
#include "runtime/profiler.hpp"

namespace tenslet::runtime {

void execute(const ir::Primitive& primitive, std::span<const View* const> operands,
             std::size_t inputs, std::span<const ir::Word> scalars) {
  Context& context = operands.front()->storage->context();
  Launch launch{.operands = std::vector<Address>(operands.size()),
                .scalars = {scalars.begin(), scalars.end()}};
  std::vector<const ir::Operand*> layouts(operands.size());
  for (std::size_t at = 0; at < operands.size(); ++at) {
    layouts[at] = &operands[at]->layout;
    launch.operands[at] = operands[at]->address();
  }
  const std::shared_ptr<const Kernel> kernel = context.kernel_for({primitive, layouts, inputs});
  launch.kernel = kernel.get();

  // It lives and dies on this lane, so it needs no ordering.
  std::optional<Storage> workspace;
  if (kernel->workspace_bytes > 0) {
    launch.workspace = workspace.emplace(context, kernel->workspace_bytes).address();
  }

  std::unique_lock lock(context.shared_state_mutex(), std::defer_lock);
  const auto is_shared = [](const View* output) { return output->storage->is_shared_state(); };
  if (std::ranges::any_of(operands.subspan(inputs), is_shared)) lock.lock();

  Lane& lane = context.current_lane();
  const auto access = [&](std::size_t at) { return at < inputs ? Access::read : Access::write; };
  for (std::size_t at = 0; at < operands.size(); ++at) {
    operands[at]->storage->order(lane, access(at));
  }
  if (Profiler* profiler = Profiler::current()) [[unlikely]] {
    const Profiler::Item item{{}, ProblemRef{primitive, layouts, inputs}.copy(), kernel, launch};
    profiler->run(context, lane, {&item, 1});
  } else {
    context.backend().launch(lane.queue(), launch);
  }
  for (std::size_t at = 0; at < operands.size(); ++at) {
    operands[at]->storage->note(lane, access(at));
  }
  context.counters().launches += kernel->launches;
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
