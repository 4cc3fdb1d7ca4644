// The double's state, and what its functions share.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "cuda/fake/control.hpp"

namespace fake_cuda {

/// A real card's figures.
struct Model {
  int architecture;
  const char* name;
  int multiprocessors;
  int shared_bytes;
  int l2_bytes;
  std::int64_t memory_bytes;
};

/// A card and its primary context, whose handle is this struct's address.
struct Card {
  Model model;
  int retains = 0;
  std::int64_t allocated_bytes = 0;
  CUresult sticky_error = CUDA_SUCCESS;
};

/// Whatever a handle stands for.
struct Object {
  virtual ~Object() = default;
  Card* card = nullptr;
};

struct Allocation : Object {
  Allocation(std::size_t bytes, bool is_pinned);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() override;

  std::span<std::byte> memory;
  bool pinned;
};

struct Stream : Object {
  /// Runs queued work until `count` items have run in all.
  void run_until(std::size_t count);
  void drain() { run_until(queued()); }
  std::size_t queued() const { return finished + pending.size(); }

  std::deque<std::function<void()>> pending;
  std::size_t finished = 0;
  /// The graph that it is capturing into.
  CUgraph capture = nullptr;
};

/// Thrown inside a call, to end it with a result.
struct Refusal {
  CUresult result;
};

/// No handle or address is ever given out twice, so that a stale one is always known for stale.
struct Machine {
  /// Far from any number that a kernel's parameters hold, so that pointers stand out among them.
  static constexpr CUdeviceptr first_address = 0x00de'7100'0000'0000;

  struct Failure {
    std::string prefix;
    CUresult result;
    int skipped;
    bool spares_launches = false;
  };

  std::mutex mutex;
  int driver_version = 0;
  bool initialised = false;
  std::vector<Card> cards;

  std::map<std::uintptr_t, std::shared_ptr<Object>> objects;
  std::uintptr_t next_handle = 1;
  std::map<CUdeviceptr, Allocation> allocations;
  CUdeviceptr next_address = first_address;

  std::optional<Failure> failure;
  bool crash = false;
  std::optional<std::array<std::int64_t, 2>> index_fault;
  Activity activity;
  std::vector<std::string> violations;
};

Machine& machine();

/// The contexts that a thread has pushed. It has no destructor, so it still serves at exit.
struct ContextStack {
  std::array<Card*, 8> cards{};
  std::size_t depth = 0;
};

ContextStack& context_stack();

/// Records a violation, and ends the call.
[[noreturn]] void violate(const std::string& rule);

template <class... Values>
void demand(bool condition, fmt::format_string<const Values&...> rule, const Values&... values) {
  if (!condition) violate(fmt::format(rule, values...));
}

enum class CallKind : std::uint8_t {
  /// Needs no context.
  global,
  /// Needs a current context that has not crashed.
  in_context,
  /// Gives something back, or changes the current context. It is never made to fail.
  bookkeeping,
};

/// Runs the body of one of the driver's functions, under the machine's lock.
CUresult call(const char* symbol, CallKind kind, const std::function<void()>& body);

inline CUresult call(const char* symbol, const std::function<void()>& body) {
  return call(symbol, CallKind::in_context, body);
}

Card& current_card();

/// Ends the call with the current context's sticky error, if it has one.
void report_crash();

/// The memory behind `bytes` bytes at a device address. All must lie in one live allocation.
std::byte* locate(CUdeviceptr address, std::size_t bytes, std::string_view user);
/// The allocation that holds or ends at a device address, if one does.
const std::pair<const CUdeviceptr, Allocation>* allocation_at(CUdeviceptr address);

template <class Handle>
void publish(Handle* handle, std::shared_ptr<Object> object) {
  object->card = &current_card();
  const std::uintptr_t number = machine().next_handle++;
  machine().objects.emplace(number, std::move(object));
  *handle = reinterpret_cast<Handle>(number);
}

template <class Kind>
std::shared_ptr<Kind> resolve(const void* handle) {
  const auto found = machine().objects.find(reinterpret_cast<std::uintptr_t>(handle));
  demand(found != machine().objects.end(), "handle {} is null, or has been destroyed", handle);
  auto object = std::dynamic_pointer_cast<Kind>(found->second);
  demand(object != nullptr, "handle {} is of another kind", handle);
  demand(object->card == &current_card(), "handle {} is of another context", handle);
  return object;
}

template <class Kind>
CUresult destroy(const char* symbol, const void* handle) {
  return call(symbol, CallKind::bookkeeping, [&] {
    resolve<Kind>(handle);
    machine().objects.erase(reinterpret_cast<std::uintptr_t>(handle));
  });
}

}  // namespace fake_cuda
