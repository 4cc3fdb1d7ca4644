#include "tensor/watched.hpp"

#include <utility>

#include "tensor/effect_recorder.hpp"

namespace tenslet {
namespace {

using detail::WatchedValue;

std::atomic<std::uint64_t> changes = 1;

WatchedValue::Value read(const std::shared_ptr<WatchedCell>& cell) {
  EffectRecorder* recorder = EffectRecorder::current();
  return recorder != nullptr ? recorder->get(cell) : cell->load();
}

std::uint64_t as_count(const void* value) { return *static_cast<const std::uint64_t*>(value); }

}  // namespace

WatchedValue::Value WatchedValue::Cell::load() const {
  const std::lock_guard lock(mutex_);
  return value_;
}

void WatchedValue::Cell::store(Value next) {
  const std::lock_guard lock(mutex_);
  if (equal_(value_.get(), next.get())) return;
  value_.swap(next);
  ++changes;
}

std::uint64_t WatchedValue::Cell::change_count() { return changes.load(); }

WatchedValue::WatchedValue(Value value, Equal equal)
    : cell_(std::make_shared<Cell>(std::move(value), equal)) {}

WatchedValue::Value WatchedValue::get() const { return read(cell_); }

void WatchedValue::set(Value value) const {
  if (EffectRecorder* recorder = EffectRecorder::current())
    return recorder->set(cell_, std::move(value));
  cell_->store(std::move(value));
}

Revision::Revision()
    : cell_(std::make_shared<WatchedCell>(
          std::make_shared<const std::uint64_t>(0),
          [](const void* a, const void* b) { return as_count(a) == as_count(b); })) {}

std::uint64_t Revision::get() const { return as_count(read(cell_).get()); }

void Revision::watch() const {
  if (EffectRecorder* recorder = EffectRecorder::current()) recorder->get(cell_);
}

void Revision::advance() const {
  cell_->store(std::make_shared<const std::uint64_t>(as_count(cell_->load().get()) + 1));
  if (EffectRecorder* recorder = EffectRecorder::current()) recorder->reread(cell_);
}

}  // namespace tenslet
