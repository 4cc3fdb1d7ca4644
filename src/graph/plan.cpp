#include "graph/plan.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <tuple>
#include <utility>

#include "graph/passes.hpp"
#include "graph/schedule.hpp"
#include "graph/siblings.hpp"
#include "ir/indexer.hpp"
#include "runtime/derived.hpp"
#include "runtime/faults.hpp"
#include "runtime/profiler.hpp"

namespace tenslet::graph {

using runtime::Address;
using runtime::Storage;
using runtime::View;
using Kind = Buffer::Kind;

/// Where the buffers are during one call.
class Plan::Frame {
 public:
  Frame(const Plan& plan, Arguments arguments, std::span<const Address> arena)
      : plan_(plan), arguments_(arguments), arena_(arena) {
    fresh_.reserve(plan.fresh_.size());
    for (const BufferId id : plan.fresh_) {
      const Buffer& buffer = plan.graph_.buffers[id];
      fresh_.push_back(std::make_shared<Storage>(*buffer.context, buffer.bytes));
    }
    if (plan.context() == nullptr) return;
    for (const auto& [id, access] : plan.accesses_) faults_.use(*storage(id));
    faults_.choose_slot(*plan.context(), plan.checks_indices_);
  }

  const runtime::FaultRouting& faults() const { return faults_; }

  /// Of any buffer but the arena.
  const std::shared_ptr<Storage>& storage(BufferId id) const {
    if (id < arguments_.size()) return arguments_[id]->storage;
    const Buffer& buffer = plan_.graph_.buffers[id];
    return buffer.kind == Kind::captured ? buffer.storage : fresh_[plan_.fresh_index_[id]];
  }

  Address base(BufferId id) const {
    return id >= plan_.arena_ ? arena_[id - plan_.arena_] : storage(id)->address() + start(id);
  }

  Address address(const Ref& ref) const { return base(ref.buffer) + ref.offset; }

  View view(const Ref& ref) const {
    View result{.storage = storage(ref.buffer), .layout = ref.layout};
    result.advance(start(ref.buffer) + ref.offset);
    return result;
  }

 private:
  std::int64_t start(BufferId id) const {
    return id < arguments_.size() ? arguments_[id]->offset : 0;
  }

  const Plan& plan_;
  Arguments arguments_;
  std::span<const Address> arena_;
  std::vector<std::shared_ptr<Storage>> fresh_;
  runtime::FaultRouting faults_;
};

Plan::Plan(Graph graph, Arguments arguments) : graph_(std::move(graph)) {
  drop_dead_nodes(graph_);
  // Fusion may drop a write that is overwritten through an alias, so aliases are found first.
  is_written_ = graph_.written_buffers();
  fuse_row_kernels(graph_);
  split_gated_products(graph_);
  fuse(graph_);
  join_maps(graph_);
  lower_decoding_steps(graph_);
  join_sums(graph_);
  batch_small_maps(graph_);
  recompute(graph_);
  join_products(graph_);
  join_parts(graph_);
  reuse_dead_inputs(graph_);
  prepare_kernels(graph_);
  const std::vector<BufferId> arena = plan_memory(graph_);
  arena_ = arena.front();
  for (const BufferId id : arena) arena_bytes_.push_back(graph_.buffers[id].bytes);
  index_buffers();
  aliases_ = aliases_of(arguments);
}

void Plan::index_buffers() {
  const std::size_t count = graph_.buffers.size();
  std::vector<std::vector<std::size_t>> users(count);
  for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
    const Node& node = graph_.nodes[at];
    launches_ += node.kernel->launches;
    checks_indices_ |= ir::checks_indices(node.primitive);
    if (ir::checks_indices(node.primitive) || reads_fault_flag(graph_, node)) {
      fault_users_.push_back(at);
    }
    for (const Ref& input : node.inputs) users[input.buffer].push_back(at);
    for (const Ref& output : node.outputs) users[output.buffer].push_back(at);
    if (node.kernel->workspace_bytes > 0) users[node.workspace.buffer].push_back(at);
  }

  is_written_.resize(count);
  fresh_index_.resize(count);
  for (BufferId id = 0; id < count; ++id) {
    const Buffer& buffer = graph_.buffers[id];
    if (buffer.kind == Kind::captured) {
      captured_.emplace(buffer.storage->region(), id);
      watched_.emplace_back(buffer.storage.get(), buffer.rebind_count);
      writes_shared_state_ |= is_written_[id] && buffer.storage->is_shared_state();
    } else if (buffer.kind == Kind::result) {
      fresh_index_[id] = fresh_.size();
      fresh_.push_back(id);
    }
    const bool is_outside = buffer.kind == Kind::argument || buffer.kind == Kind::captured;
    writes_outside_ |= is_outside && is_written_[id];

    if (users[id].empty()) continue;
    if (id < arena_) {
      accesses_.emplace_back(id, is_written_[id] ? runtime::Access::write : runtime::Access::read);
    }
    if (buffer.kind != Kind::captured) relocatables_.push_back({id, std::move(users[id])});
  }
}

bool Plan::is_stale() const {
  return std::ranges::any_of(
      watched_, [](const auto& watch) { return watch.first->rebind_count() != watch.second; });
}

/// Buffers that are only read may overlap in any way, so a window that slides over one large tensor
/// needs no new plan.
std::vector<Plan::Alias> Plan::aliases_of(Arguments arguments) const {
  std::vector<Alias> aliases;
  if (!writes_outside_) return aliases;
  const auto add = [&](BufferId first, BufferId second, std::int64_t distance) {
    if (is_written_[first] || is_written_[second]) aliases.push_back({first, second, distance});
  };

  std::vector<BufferId> sorted(arguments.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {}, [&](BufferId id) {
    return std::tuple(arguments[id]->storage->region(), arguments[id]->position(), id);
  });
  for (auto first = sorted.begin(); first != sorted.end(); ++first) {
    const View& view = *arguments[*first];
    const void* region = view.storage->region();
    const std::int64_t bytes = graph_.buffers[*first].bytes;
    for (auto [captured, last] = captured_.equal_range(region); captured != last; ++captured) {
      const Buffer& buffer = graph_.buffers[captured->second];
      const std::int64_t distance = view.position() - buffer.start;
      if (distance > -bytes && distance < buffer.bytes) add(captured->second, *first, distance);
    }
    for (auto second = first + 1; second != sorted.end(); ++second) {
      const View& other = *arguments[*second];
      const std::int64_t distance = other.position() - view.position();
      if (other.storage->region() != region || distance >= bytes) break;
      add(*first, *second, distance);
    }
  }
  std::ranges::sort(aliases, {},
                    [](const Alias& alias) { return std::pair(alias.first, alias.second); });
  return aliases;
}

void Plan::run(Arguments arguments, std::span<const Address> arena, Replay& replay,
               const std::function<void(std::span<const View>)>& receive) const {
  const Frame frame(*this, arguments, arena);
  std::vector<View> results;
  results.reserve(graph_.results.size());
  for (const Ref& result : graph_.results) results.push_back(frame.view(result));
  receive(results);
  if (graph_.nodes.empty()) return;

  if (replay.recording) {
    rebind(frame, replay);
  } else {
    record(frame, replay);
  }
  launch(frame, replay);
}

runtime::Launch Plan::launch_of(const Node& node, const Frame& frame) {
  runtime::Launch launch{.kernel = node.kernel.get(), .scalars = node.scalars};
  launch.operands.reserve(node.inputs.size() + node.outputs.size());
  for (const Ref& input : node.inputs) launch.operands.push_back(frame.address(input));
  for (const Ref& output : node.outputs) launch.operands.push_back(frame.address(output));
  if (node.kernel->workspace_bytes > 0) launch.workspace = frame.address(node.workspace);
  frame.faults().bind(launch);
  return launch;
}

void Plan::record(const Frame& frame, Replay& replay) const {
  std::vector<runtime::Launch> launches;
  launches.reserve(graph_.nodes.size());
  for (const Node& node : graph_.nodes) launches.push_back(launch_of(node, frame));
  replay.bases.clear();
  for (const Relocatable& relocatable : relocatables_)
    replay.bases.push_back(frame.base(relocatable.buffer));
  replay.fault_slot = frame.faults().slot();
  replay.recording = graph_.context->backend().record(launches);
}

void Plan::rebind(const Frame& frame, Replay& replay) const {
  // Held here meanwhile, so that an exception never leaves a half-patched recording in use.
  std::unique_ptr<runtime::Recording> recording = std::move(replay.recording);
  std::vector<std::size_t> moved;
  const runtime::FaultSlot* fault_slot = frame.faults().slot();
  if (std::exchange(replay.fault_slot, fault_slot) != fault_slot) moved = fault_users_;
  for (std::size_t at = 0; at < relocatables_.size(); ++at) {
    const Address base = frame.base(relocatables_[at].buffer);
    if (std::exchange(replay.bases[at], base) == base) continue;
    moved.insert(moved.end(), relocatables_[at].nodes.begin(), relocatables_[at].nodes.end());
  }
  std::ranges::sort(moved);
  moved.erase(std::unique(moved.begin(), moved.end()), moved.end());
  for (const std::size_t node : moved)
    recording->rebind(node, launch_of(graph_.nodes[node], frame));
  replay.recording = std::move(recording);
}

void Plan::launch(const Frame& frame, Replay& replay) const {
  std::unique_lock lock(graph_.context->shared_state_mutex(), std::defer_lock);
  if (writes_shared_state_) lock.lock();
  runtime::StreamTimeline& timeline = graph_.context->current_timeline();
  for (const auto& [id, access] : accesses_) frame.storage(id)->order(timeline, access);
  const runtime::ReadOnlyInputs read_only([this, &frame](std::uintptr_t address) -> const Storage* {
    const Storage* holder = nullptr;
    for (const auto& [id, access] : accesses_) {
      if (!runtime::ReadOnlyInputs::holds(*frame.storage(id), address)) continue;
      // Several buffers may lie in one storage.
      if (access == runtime::Access::write) return nullptr;
      holder = frame.storage(id).get();
    }
    return holder;
  });
  if (runtime::Profiler* profiler = runtime::Profiler::current()) [[unlikely]] {
    std::vector<runtime::Profiler::Item> items;
    items.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) {
      items.push_back({node.name, node.problem(), node.kernel, launch_of(node, frame)});
    }
    profiler->run(*graph_.context, timeline, this, items);
  } else {
    replay.recording->replay(timeline.queue());
  }
  const runtime::Taint taint = frame.faults().note_queued();
  for (const auto& [id, access] : accesses_) frame.storage(id)->note(timeline, access, taint);
  graph_.context->counters().launches += launches_;
}

std::string Plan::dump() const { return graph::dump(graph_); }

}  // namespace tenslet::graph
