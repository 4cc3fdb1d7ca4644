#include "tensor/watched.hpp"

#include <utility>

#include "tensor/journal.hpp"

namespace tenslet {
namespace {

using detail::WatchedValue;

std::atomic<std::uint64_t> changes = 1;

WatchedValue::Value read(const std::shared_ptr<WatchedCell>& cell) {
  Journal* journal = Journal::current();
  return journal != nullptr ? journal->get(cell) : cell->load();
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
  if (Journal* journal = Journal::current()) return journal->set(cell_, std::move(value));
  cell_->store(std::move(value));
}

Revision::Revision()
    : cell_(std::make_shared<WatchedCell>(
          std::make_shared<const std::uint64_t>(0),
          [](const void* a, const void* b) { return as_count(a) == as_count(b); })) {}

std::uint64_t Revision::get() const { return as_count(read(cell_).get()); }

void Revision::watch() const {
  if (Journal* journal = Journal::current()) journal->get(cell_);
}

void Revision::advance() const {
  cell_->store(std::make_shared<const std::uint64_t>(as_count(cell_->load().get()) + 1));
  if (Journal* journal = Journal::current()) journal->reread(cell_);
}

}  // namespace tenslet
