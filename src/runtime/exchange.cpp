#include "runtime/exchange.hpp"

#include <exception>
#include <utility>
#include <vector>

namespace tenslet::runtime {
namespace {

/// After a fault the device cannot say, and then the memory is safer kept.
bool is_surely_idle(const Storage& tracker) noexcept {
  try {
    return tracker.is_idle();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

View Exchange::borrow(std::uintptr_t address, const ir::Operand& layout,
                      std::shared_ptr<void> owner) {
  give_back();
  const std::uintptr_t end = address + layout.extent_bytes();
  View view{.storage = find_lent(address, end), .layout = layout};
  if (!view.storage) view.storage = adopt(address, end, std::move(owner));
  view.advance(static_cast<std::int64_t>(address - flat(view.storage->address())));
  // This timeline waits for the other library's writes, so other timelines need only wait for this
  // one.
  view.storage->note(context_.current_timeline(), Access::write);
  return view;
}

std::shared_ptr<Storage> Exchange::find_lent(std::uintptr_t begin, std::uintptr_t end) {
  const std::lock_guard lock(mutex_);
  const auto after = lent_.upper_bound(begin);
  if (after == lent_.begin()) return nullptr;
  const auto& [start, storage] = *std::prev(after);
  return end <= start + storage->bytes() ? storage : nullptr;
}

bool Exchange::is_lent(const Storage& storage) {
  const std::lock_guard lock(mutex_);
  return lent_.contains(flat(storage.address()));
}

std::shared_ptr<Storage> Exchange::adopt(std::uintptr_t begin, std::uintptr_t end,
                                         std::shared_ptr<void> owner) {
  std::list<Borrowing> added{
      {begin, end, std::make_shared<Storage>(context_, 0), std::move(owner)}};
  const auto borrowing = added.begin();
  Storage::Borrowed borrowed{.address = begin, .trackers = {borrowing->tracker}};

  std::unique_lock lock(mutex_);
  for (const auto* list : {&viewed_, &abandoned_}) {
    for (const Borrowing& other : *list) {
      if (other.begin < end && begin < other.end) borrowed.trackers.push_back(other.tracker);
    }
  }
  auto* storage =
      new Storage(context_, static_cast<std::int64_t>(end - begin), std::move(borrowed));
  viewed_.splice(viewed_.end(), added);
  lock.unlock();

  const auto abandon = [this, borrowing](const Storage* unviewed) {
    delete unviewed;
    {
      const std::lock_guard relock(mutex_);
      abandoned_.splice(abandoned_.end(), viewed_, borrowing);
      has_abandoned_ = true;
    }
    give_back();
  };
  return {storage, abandon};
}

void Exchange::give_back() noexcept {
  if (!has_abandoned_.load()) return;
  std::list<Borrowing> done;
  const std::lock_guard lock(mutex_);
  for (auto next = abandoned_.begin(); next != abandoned_.end();) {
    const auto borrowing = next++;
    if (is_surely_idle(*borrowing->tracker)) done.splice(done.end(), abandoned_, borrowing);
  }
  has_abandoned_ = !abandoned_.empty();
}

std::shared_ptr<void> Exchange::lend(const std::shared_ptr<Storage>& storage,
                                     std::optional<std::uintptr_t> stream) {
  context_.backend().check_not_lost();
  give_back();
  StreamTimeline& timeline = context_.current_timeline();
  storage->order(timeline, Access::write);
  if (stream) context_.backend().hold_outside_stream(*stream, timeline.queue());

  std::optional<Loans::iterator> loan;
  {
    const std::lock_guard lock(mutex_);
    if (outside_ == nullptr) outside_ = &context_.borrow_timeline();
    // The first note on a timeline allocates, which the one in `end_loan` must not.
    storage->note(*outside_, Access::read);
    if (!storage->is_borrowed() && storage->bytes() > 0) {
      loan = lent_.emplace(flat(storage->address()), storage);
    }
  }
  const auto end = [this, storage, loan](void*) {
    end_loan(*storage);
    const std::lock_guard lock(mutex_);
    if (loan) lent_.erase(*loan);
  };
  return {storage.get(), end};
}

/// The stream that the loan was made for would not do: it may be gone, and the borrower may have
/// moved on to others.
void Exchange::end_loan(Storage& storage) noexcept {
  context_.backend().follow_outside_work(outside_->queue());
  storage.note(*outside_, Access::write);
}

}  // namespace tenslet::runtime
