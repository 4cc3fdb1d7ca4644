#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <utility>

#include <tenslet/dependencies.hpp>

#include "graph/trace.hpp"
#include "tensor/effect_recorder.hpp"

namespace tenslet {

struct Dependencies::State {
  struct Counts {
    std::uint64_t version;
    std::uint32_t rebinds;
  };

  /// Notes what has changed. It lets go of what no plan can read again, to keep no memory alive.
  void refresh() {
    for (auto at = storages.begin(); at != storages.end();) {
      auto& [storage, seen] = *at;
      const std::uint64_t version = storage->version();
      const bool is_rebound = storage->rebind_count() != seen.rebinds;
      has_changed |= std::exchange(seen.version, version) != version || is_rebound;
      at = is_rebound || storage.use_count() == 1 ? storages.erase(at) : std::next(at);
    }
    const std::uint64_t now = WatchedCell::change_count();
    if (std::exchange(checked_at, now) == now) return;
    for (auto at = cells.begin(); at != cells.end();) {
      auto& [cell, seen] = *at;
      // By identity, since a value that was changed and changed back may have been used meanwhile.
      const detail::WatchedValue::Value value = cell->load();
      has_changed |= std::exchange(seen, value) != value;
      at = cell.use_count() == 1 ? cells.erase(at) : std::next(at);
    }
  }

  std::map<std::shared_ptr<runtime::Storage>, Counts> storages;
  std::map<std::shared_ptr<WatchedCell>, detail::WatchedValue::Value> cells;
  /// The count of changes to all cells when these were last looked at.
  std::uint64_t checked_at = 0;
  bool has_changed = false;
};

Dependencies::Dependencies() : state_(std::make_unique<State>()) {}

Dependencies::~Dependencies() = default;

void Dependencies::record() {
  const EffectRecorder* recorder = EffectRecorder::current();
  if (recorder == nullptr) return;
  state_->refresh();
  for (const graph::Buffer& buffer : graph::Trace::current()->graph().buffers) {
    if (buffer.kind != graph::Buffer::Kind::captured) continue;
    state_->storages.emplace(buffer.storage,
                             State::Counts{buffer.storage->version(), buffer.rebind_count});
  }
  for (const std::shared_ptr<WatchedCell>& cell : recorder->cells()) {
    state_->cells.emplace(cell, cell->load());
  }
}

bool Dependencies::poll() {
  state_->refresh();
  return std::exchange(state_->has_changed, false);
}

}  // namespace tenslet
