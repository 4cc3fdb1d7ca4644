#include "runtime/fault_slot.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <tenslet/error.hpp>

namespace tenslet::runtime {
namespace {

/// Counts the rounds that have opened, in all slots.
constinit std::atomic<std::uint64_t> round_clock = 0;

/// The system gives a thread's id to later ones, but this is never reused.
std::uint64_t thread_serial() {
  static constinit std::atomic<std::uint64_t> threads = 0;
  thread_local const std::uint64_t serial = ++threads;
  return serial;
}

/// Whether `a` names every open round that `b` does.
bool covers(Taint a, Taint b) {
  return b.slots == nullptr || std::ranges::all_of(*b.slots, [&](const FaultSlot* slot) {
           return !slot->is_open_since(b.time) ||
                  (a.slots != nullptr && slot->is_open_since(a.time) &&
                   std::ranges::count(*a.slots, slot) > 0);
         });
}

const FaultSlots& intern(FaultSlots slots) {
  struct Table {
    std::mutex mutex;
    std::set<FaultSlots> sets;
  };
  // Never destroyed, since it serves at exit.
  static Table& table = *new Table;
  std::ranges::sort(slots);
  slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
  const std::lock_guard lock(table.mutex);
  return *table.sets.insert(std::move(slots)).first;
}

}  // namespace

FaultSlot::FaultSlot(Context& context, StreamTimeline& timeline)
    : context_(context), timeline_(timeline), record_(context.backend().make_fault_record()) {}

Taint FaultSlot::open() {
  std::uint64_t state = state_.load();
  while (state % 2 == 0) {
    const std::uint64_t next = (state != 0 ? state : 2 * ++round_clock) + 1;
    if (state_.compare_exchange_weak(state, next)) state = next;
  }
  return {&alone_, state / 2};
}

bool FaultSlot::has_told_caller() {
  if (!has_known_fault()) return false;
  const std::lock_guard lock(mutex_);
  return std::ranges::count(told_, thread_serial()) > 0;
}

std::exception_ptr FaultSlot::peek() {
  if (has_told_caller()) return nullptr;
  const std::lock_guard lock(mutex_);
  std::exception_ptr fault = read(false);
  if (!fault) return nullptr;
  told_.push_back(thread_serial());
  has_known_fault_ = true;
  return fault;
}

std::exception_ptr FaultSlot::take(bool has_waited) {
  const bool is_told = has_told_caller();
  const std::lock_guard lock(mutex_);
  std::exception_ptr fault = read(has_waited);
  if (!fault) return nullptr;
  record_->clear();
  told_.clear();
  has_known_fault_ = false;
  state_ = 0;
  return is_told ? nullptr : fault;
}

std::exception_ptr FaultSlot::read(bool has_waited) {
  constexpr std::uint64_t time_bits = ~std::uint64_t{1};
  std::uint64_t state = state_.fetch_and(time_bits) & time_bits;
  if (state == 0) return nullptr;
  if (!has_waited) context_.backend().synchronize(timeline_.queue());
  try {
    record_->report();
  } catch (const ArgumentError&) {
    return std::current_exception();
  }
  // A check that was queued meanwhile keeps the round open.
  state_.compare_exchange_strong(state, 0);
  return nullptr;
}

void FaultSlot::copy_fault_from(FaultSlot& source) {
  ir::Expr expr;
  std::array<ir::Value, 3> inputs{};
  for (int at = 0; at < 3; ++at) inputs[at] = expr.input(at, ir::Type::i32);
  expr.results = {expr.apply(ir::Op::select, inputs[0], inputs[1], inputs[2])};
  const ir::Primitive choose = ir::Map{std::move(expr)};
  const ir::Operand words{
      .dtype = int32, .shape = {record_->words}, .strides = {1}, .alignment = 4};
  ir::Operand flag = words;
  flag.strides = {0};
  const std::array<const ir::Operand*, 4> layouts{&flag, &words, &words, &words};
  const std::shared_ptr<const Kernel> kernel = context_.kernel_for({choose, layouts, 3});

  const FaultRecord& from = source.record();
  const Launch launch{.kernel = kernel.get(),
                      .operands = {from.flag, from.address, record_->address, record_->address}};
  {
    const std::lock_guard lock(mutex_);
    sources_ = join(sources_, {&source.alone_, round_clock.load()});
  }
  context_.backend().launch(timeline_.queue(), launch);
  open();
  context_.counters().launches += kernel->launches;
}

Taint FaultSlot::sources() {
  const std::lock_guard lock(mutex_);
  return sources_;
}

Taint join(Taint a, Taint b) {
  if (covers(a, b)) return a;
  if (covers(b, a)) return b;
  FaultSlots open;
  for (const Taint& taint : {a, b}) {
    if (taint.slots == nullptr) continue;
    for (FaultSlot* slot : *taint.slots) {
      if (slot->is_open_since(taint.time)) open.push_back(slot);
    }
  }
  return {&intern(std::move(open)), std::max(a.time, b.time)};
}

}  // namespace tenslet::runtime
