#include "graph/plan_store.hpp"

#include <algorithm>
#include <utility>

#include <tenslet/settings.hpp>

#include "base/check.hpp"
#include "graph/trace.hpp"

namespace tenslet::graph {
namespace {

template <class... Values>
void append(std::string& key, const Values&... values) {
  (key.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
}

/// All that a trace can depend on, but for overlap and the tensors that it closes over.
std::string full_key(Arguments arguments, std::string_view callers_key) {
  std::string key;
  key.reserve(callers_key.size() + 96 * (arguments.size() + 1));
  const Settings settings = current_settings();
  const Device chosen = runtime::chosen_default_device().value_or(Device(DeviceKind::cpu, -1));
  append(key, settings.precision, settings.path, chosen.kind(), chosen.index(), arguments.size());
  for (const runtime::View* argument : arguments) {
    const Device device = argument->storage->context().device();
    const ir::Operand& layout = argument->layout;
    append(key, device.kind(), device.index(), layout.dtype, layout.alignment, layout.rank());
    for (int axis = 0; axis < layout.rank(); ++axis) {
      append(key, layout.shape[axis], layout.strides[axis]);
    }
  }
  key += callers_key;
  return key;
}

std::pair<Graph, std::shared_ptr<const void>> trace(Call& call, std::size_t arguments) {
  Trace tracing(std::span(call.arguments).first(arguments));
  const Outcome outcome = call.trace(tracing);
  return {tracing.finish(outcome.views), outcome.metadata};
}

}  // namespace

/// An idle arena of the current stream, with the entry's recording for it.
class PlanStore::Lease {
 public:
  Lease(PlanStore& store, Entry& entry, const runtime::StreamTimeline& timeline) : store_(store) {
    const std::lock_guard lock(store.mutex_);
    const auto idle = std::ranges::find_if(store.arenas_, [&](const Arena& arena) {
      return arena.timeline == &timeline && !arena.is_leased;
    });
    arena_ = idle != store.arenas_.end()
                 ? &*idle
                 : &store.arenas_.emplace_back(
                       Arena{.index = store.arenas_.size(), .timeline = &timeline});
    if (entry.replays.size() <= arena_->index) entry.replays.resize(arena_->index + 1);
    replay_ = &entry.replays[arena_->index];
    arena_->is_leased = true;
  }

  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  ~Lease() {
    const std::lock_guard lock(store_.mutex_);
    arena_->is_leased = false;
  }

  std::span<const runtime::Address> reserve(runtime::Context& context,
                                            std::span<const std::int64_t> sizes) {
    arena_->buffers.resize(std::max(arena_->buffers.size(), sizes.size()));
    arena_->addresses.clear();
    for (std::size_t at = 0; at < sizes.size(); ++at) {
      std::unique_ptr<runtime::Storage>& storage = arena_->buffers[at];
      if (!storage || storage->bytes() < sizes[at]) {
        storage.reset();
        storage = std::make_unique<runtime::Storage>(context, sizes[at]);
      }
      arena_->addresses.push_back(storage->address());
    }
    return arena_->addresses;
  }

  Plan::Replay& replay() { return *replay_; }

 private:
  PlanStore& store_;
  Arena* arena_;
  Plan::Replay* replay_;
};

std::shared_ptr<const void> PlanStore::run(Call& call) {
  const std::shared_ptr<Entry> entry = entry_for(call);
  const Arguments arguments = call.arguments;
  call.begin(entry->metadata.get());
  const auto receive = [&](auto results) { call.receive(entry->metadata.get(), results); };
  const Plan& plan = entry->plan;
  runtime::Context* context = plan.context();
  if (context == nullptr) {
    Plan::Replay unused;
    plan.run(arguments, {}, unused, receive);
    return entry->metadata;
  }
  Lease lease(*this, *entry, context->current_timeline());
  const std::span arena = lease.reserve(*context, plan.arena_bytes());
  plan.run(arguments, arena, lease.replay(), receive);
  return entry->metadata;
}

std::string PlanStore::dump(Call& call) { return entry_for(call)->plan.dump(); }

std::shared_ptr<PlanStore::Entry> PlanStore::entry_for(Call& call) {
  const std::size_t given = call.arguments.size();
  std::string whole_key = full_key(call.arguments, call.key);
  {
    const std::lock_guard lock(mutex_);
    if (std::shared_ptr<Entry> entry = find(whole_key, call)) return entry;
  }
  auto [graph, metadata] = trace(call, given);
  require<UnsupportedError>(call.accept(metadata.get()),
                            "compile: another thread changed a gradient or a mode that the "
                            "function was reading");
  auto entry = std::make_shared<Entry>(
      Entry{.plan = Plan(std::move(graph), call.arguments), .metadata = std::move(metadata)});

  // Declared before the lock, so that recordings and the caller's metadata die outside it.
  std::vector<std::shared_ptr<Entry>> dropped;
  const std::lock_guard lock(mutex_);
  // Another thread may have added this plan. Looking would change the call's further arguments.
  if (call.arguments.size() == given) {
    if (std::shared_ptr<Entry> raced = find(whole_key, call)) return raced;
    call.arguments.resize(given);
  }
  dropped = make_room();
  entry->last_use = ++uses_;
  entries_.emplace(std::move(whole_key), entry);
  return entry;
}

std::shared_ptr<PlanStore::Entry> PlanStore::find(const std::string& key, Call& call) {
  const auto [first, last] = entries_.equal_range(key);
  for (auto at = first; at != last; ++at) {
    Entry& entry = *at->second;
    if (entry.plan.is_stale() || !call.accept(entry.metadata.get())) continue;
    if (!entry.plan.fits(call.arguments)) continue;
    entry.last_use = ++uses_;
    return at->second;
  }
  return nullptr;
}

/// Stale plans all go, since they keep replaced weights alive.
std::vector<std::shared_ptr<PlanStore::Entry>> PlanStore::make_room() {
  std::vector<std::shared_ptr<Entry>> dropped;
  const auto drop = [&](auto at) {
    dropped.push_back(std::move(at->second));
    return entries_.erase(at);
  };
  for (auto at = entries_.begin(); at != entries_.end();) {
    at = at->second->plan.is_stale() ? drop(at) : std::next(at);
  }
  if (entries_.size() >= capacity_) {
    drop(std::ranges::min_element(entries_, {},
                                  [](const auto& slot) { return slot.second->last_use; }));
  }
  return dropped;
}

}  // namespace tenslet::graph
