#include "cuda/fake/machine.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace fake_cuda {
namespace {

constexpr int kibibyte = 1 << 10;
constexpr int mebibyte = 1 << 20;
constexpr std::int64_t gibibyte = 1 << 30;

constexpr std::array<Model, 5> models{{
    {70, "Test double of a Tesla V100", 80, 96 * kibibyte, 6 * mebibyte, 16 * gibibyte},
    {75, "Test double of a Tesla T4", 40, 64 * kibibyte, 4 * mebibyte, 15 * gibibyte},
    {80, "Test double of an A100", 108, 163 * kibibyte, 40 * mebibyte, 40 * gibibyte},
    {90, "Test double of an H100", 132, 227 * kibibyte, 50 * mebibyte, 79 * gibibyte},
    {120, "Test double of an RTX 5090", 170, 99 * kibibyte, 96 * mebibyte, 31 * gibibyte},
}};

thread_local const char* current_symbol = "";

void record_violation(Machine& state, const std::string& rule) {
  state.violations.push_back(rule);
  fmt::print(stderr, "CUDA test double: {}\n", rule);
}

void fit(Machine& state, const Setup& setup) {
  state.driver_version = setup.driver_version;
  state.initialised = false;
  state.cards.clear();
  for (const int architecture : setup.architectures) {
    const auto* model = std::ranges::find(models, architecture, &Model::architecture);
    if (model == models.end()) {
      record_violation(state, fmt::format("there is no card of architecture {}", architecture));
      continue;
    }
    state.cards.push_back({.model = *model});
    if (setup.memory_bytes > 0) state.cards.back().model.memory_bytes = setup.memory_bytes;
  }
}

void inject_failure(std::string_view symbol) {
  std::optional<Machine::Failure>& failure = machine().failure;
  if (!failure || !symbol.starts_with(failure->prefix)) return;
  if (failure->spares_launches && symbol.find("Launch") != std::string_view::npos) return;
  if (failure->skipped-- > 0) return;
  const CUresult result = failure->result;
  failure.reset();
  throw Refusal{result};
}

/// A violation in a destructor reaches no caller, so the exit status has to tell of it.
[[gnu::destructor]] void fail_at_exit() {
  if (machine().violations.empty()) return;
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

Machine& machine() {
  // Never destroyed: a program's own static objects may call the driver as it exits.
  static Machine* const state = [] {
    auto* made = new Machine;
    const char* architecture = std::getenv("TENSLET_FAKE_ARCH");
    fit(*made, architecture != nullptr ? Setup{.architectures{std::atoi(architecture)}} : Setup{});
    return made;
  }();
  return *state;
}

ContextStack& context_stack() {
  thread_local ContextStack stack;
  return stack;
}

void violate(const std::string& rule) {
  record_violation(machine(), fmt::format("{}: {}", current_symbol, rule));
  throw Refusal{CUDA_ERROR_INVALID_VALUE};
}

CUresult call(const char* symbol, CallKind kind, const std::function<void()>& body) {
  const std::lock_guard lock(machine().mutex);
  current_symbol = symbol;
  try {
    if (kind == CallKind::in_context) report_crash();
    if (kind != CallKind::bookkeeping) inject_failure(symbol);
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

Card& current_card() {
  const ContextStack& stack = context_stack();
  demand(stack.depth > 0, "no context is current");
  Card& card = *stack.cards[stack.depth - 1];
  demand(card.retains > 0, "the current context has been released");
  return card;
}

void report_crash() {
  const CUresult error = current_card().sticky_error;
  if (error != CUDA_SUCCESS) throw Refusal{error};
}

void install(const Setup& setup) {
  const bool is_idle = holdings().contexts == 0;
  call(__func__, CallKind::bookkeeping, [&] {
    demand(is_idle, "a context is still held");
    fit(machine(), setup);
    machine().failure.reset();
    machine().crash = false;
    machine().index_fault.reset();
    machine().activity = {};
  });
}

void fail_call(const std::string& prefix, CUresult result, int skipped) {
  const std::lock_guard lock(machine().mutex);
  machine().failure = {prefix, result, skipped};
}

void fail_call_but_no_launch(CUresult result, int skipped) {
  const std::lock_guard lock(machine().mutex);
  machine().failure = {"cu", result, skipped, true};
}

bool cancel_failure() {
  const std::lock_guard lock(machine().mutex);
  return std::exchange(machine().failure, std::nullopt).has_value();
}

void crash_next_kernel() {
  const std::lock_guard lock(machine().mutex);
  machine().crash = true;
}

void fault_next_gather(std::int64_t index, std::int64_t size) {
  const std::lock_guard lock(machine().mutex);
  machine().index_fault = {index, size};
}

Activity take_activity() {
  const std::lock_guard lock(machine().mutex);
  return std::exchange(machine().activity, {});
}

std::vector<std::string> take_violations() {
  const std::lock_guard lock(machine().mutex);
  return std::exchange(machine().violations, {});
}

Holdings holdings() {
  const std::lock_guard lock(machine().mutex);
  Holdings held{.objects =
                    static_cast<int>(machine().objects.size() + machine().allocations.size())};
  for (const Card& card : machine().cards) {
    held.contexts += card.retains;
    held.device_bytes += card.allocated_bytes;
  }
  return held;
}

}  // namespace fake_cuda
