// The memory of one device that is on loan to or from other libraries.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/view.hpp"

namespace tenslet::runtime {

/// Owners are dropped outside every lock, since they run the other library's code.
class Exchange {
 public:
  explicit Exchange(Context& context) : context_(context) {}

  /// Memory that is out on loan comes back as a view of its own storage.
  View borrow(std::uintptr_t address, const ir::Operand& layout, std::shared_ptr<void> owner);

  /// The loan lasts as long as the result.
  std::shared_ptr<void> lend(const std::shared_ptr<Storage>& storage,
                             std::optional<std::uintptr_t> stream);

  bool is_lent(const Storage& storage);

  /// Gives back the borrowed memory that no tensor views and no queued work uses.
  void give_back() noexcept;

 private:
  struct Borrowing {
    std::uintptr_t begin;
    std::uintptr_t end;
    std::shared_ptr<Storage> tracker;
    std::shared_ptr<void> owner;
  };
  using Loans = std::multimap<std::uintptr_t, std::shared_ptr<Storage>>;

  std::shared_ptr<Storage> find_lent(std::uintptr_t begin, std::uintptr_t end);
  std::shared_ptr<Storage> adopt(std::uintptr_t begin, std::uintptr_t end,
                                 std::shared_ptr<void> owner);
  void end_loan(Storage& storage) noexcept;

  Context& context_;
  std::mutex mutex_;
  std::list<Borrowing> viewed_;
  std::list<Borrowing> abandoned_;
  std::atomic<bool> has_abandoned_ = false;
  /// The allocator's storages, by address. They never overlap, but one may be lent many times.
  Loans lent_;
  /// Stands for the other libraries' streams: it runs nothing, and only waits for them.
  StreamTimeline* outside_ = nullptr;
};

}  // namespace tenslet::runtime
