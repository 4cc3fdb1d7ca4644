#include "runtime/derived.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

#include <tenslet/error.hpp>

#include "runtime/exchange.hpp"
#include "runtime/storage.hpp"

namespace tenslet::runtime {
namespace {

/// Smaller storages are not worth an entry, and take no lock when they go.
constexpr std::int64_t least_storage_bytes = std::int64_t{16} << 10;
/// A window that slides over one tensor would otherwise make entries without end.
constexpr std::size_t most_entries = 1024;
constexpr std::int64_t share_of_memory = 8;

using Bytes = std::shared_ptr<const std::byte>;

struct Entry {
  const void* address;
  Derivation derivation;
  /// Null if it has been asked for only once.
  Bytes bytes;
};

struct Record {
  std::uint64_t version = 0;
  std::vector<Entry> entries;
};

struct Table {
  std::mutex mutex;
  std::unordered_map<const Storage*, Record> records;
};

thread_local constinit const ReadOnlyInputs::Find* current_inputs = nullptr;
constinit std::atomic<std::int64_t> kept_bytes = 0;
/// Made when first needed, and never destroyed, since storages may outlive static objects.
constinit std::atomic<Table*> existing_table = nullptr;

Table& table() {
  static Table* const made = existing_table = new Table;
  return *made;
}

/// Null if there is no room.
std::shared_ptr<std::byte> allocate(Context& context, std::int64_t bytes) {
  Backend& backend = context.backend();
  if (context.allocator().limit() ||
      kept_bytes + bytes > backend.describe().memory_bytes / share_of_memory) {
    return nullptr;
  }
  auto* const memory = reinterpret_cast<std::byte*>(backend.allocate(bytes));
  kept_bytes += bytes;
  return {memory, [&backend, bytes](std::byte* unused) {
            backend.release(reinterpret_cast<std::uintptr_t>(unused));
            kept_bytes -= bytes;
          }};
}

Bytes find_or_make(const Storage& storage, const void* address, const Derivation& derivation,
                   std::int64_t bytes, const std::function<void(std::byte*)>& fill) {
  const std::uint64_t version = storage.version();
  std::unique_lock lock(table().mutex);
  // The entry, if there is one already.
  const auto look_up = [&]() -> Entry* {
    Record& record = table().records[&storage];
    if (std::exchange(record.version, version) != version) record.entries.clear();
    const auto found = std::ranges::find_if(record.entries, [&](const Entry& entry) {
      return entry.address == address && entry.derivation == derivation;
    });
    if (found != record.entries.end()) return &*found;
    if (record.entries.size() < most_entries) record.entries.push_back({address, derivation, {}});
    return nullptr;
  };

  const Entry* const known = look_up();
  if (known == nullptr) return nullptr;
  if (known->bytes) return known->bytes;
  lock.unlock();
  std::shared_ptr<std::byte> made = allocate(storage.context(), bytes);
  if (!made) return nullptr;
  fill(made.get());
  lock.lock();
  if (Entry* entry = look_up()) entry->bytes = made;
  return made;
}

}  // namespace

Bytes derived_from(const void* address, const Derivation& derivation, std::int64_t bytes,
                   const std::function<void(std::byte*)>& fill) {
  if (current_inputs == nullptr) return nullptr;
  const Storage* storage = (*current_inputs)(reinterpret_cast<std::uintptr_t>(address));
  // Another library's writes change no version.
  if (storage == nullptr || storage->bytes() < least_storage_bytes || storage->is_borrowed() ||
      storage->context().exchange().is_lent(*storage)) {
    return nullptr;
  }
  try {
    return find_or_make(*storage, address, derivation, bytes, fill);
  } catch (const OutOfMemoryError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

ReadOnlyInputs::ReadOnlyInputs(Find find)
    : find_(std::move(find)), outer_(std::exchange(current_inputs, &find_)) {}

ReadOnlyInputs::~ReadOnlyInputs() {
  current_inputs = outer_;
  // Work that fails part of the way may have written to storages, whose versions do not say so.
  if (std::uncaught_exceptions() > 0) drop_derived();
}

bool ReadOnlyInputs::holds(const Storage& storage, std::uintptr_t address) {
  return address - flat(storage.address()) < static_cast<std::uintptr_t>(storage.bytes());
}

void drop_derived(const Storage& storage) noexcept {
  Table* const all = existing_table;
  if (all == nullptr || storage.bytes() < least_storage_bytes) return;
  const std::lock_guard lock(all->mutex);
  all->records.erase(&storage);
}

void drop_derived() noexcept {
  Table* const all = existing_table;
  if (all == nullptr) return;
  const std::lock_guard lock(all->mutex);
  all->records.clear();
}

std::int64_t derived_bytes() { return kept_bytes; }

}  // namespace tenslet::runtime
