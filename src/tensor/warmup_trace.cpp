#include "tensor/warmup_trace.hpp"

#include <numeric>

#include <tenslet/warm_up.hpp>

#include "base/check.hpp"

namespace tenslet {
namespace {

constexpr std::uint64_t max_sizes = 1'000'000;

thread_local WarmupTrace* thread_warmup = nullptr;

/// Steps of this size visit each of `count` places once, and spread evenly from the start.
/// Neighbouring sizes share their kernels, so in order they would keep few threads busy.
std::int64_t scattering_step(std::int64_t count) {
  constexpr double golden_section = 0.381966;
  auto step = static_cast<std::int64_t>(static_cast<double>(count) * golden_section);
  while (std::gcd(step, count) != 1) ++step;
  return step;
}

}  // namespace

WarmupTrace::WarmupTrace(graph::Preparer& preparer)
    : preparer_(preparer), trace_({}), recorder_(trace_, {}) {
  thread_warmup = this;
}

WarmupTrace::~WarmupTrace() { thread_warmup = nullptr; }

WarmupTrace* WarmupTrace::current() {
  return thread_warmup != nullptr && !thread_warmup->is_in_call_ ? thread_warmup : nullptr;
}

void WarmupTrace::add_call(graph::Call& call, const std::function<void()>& join) {
  const auto leave = [](bool* is_in_call) { *is_in_call = false; };
  const std::unique_ptr<bool, decltype(leave)> scope(&is_in_call_, leave);
  is_in_call_ = true;
  {
    graph::Trace own(call.arguments);
    const graph::Outcome outcome = call.trace(own);
    std::vector<runtime::View> arguments = own.placeholders();
    graph::Graph graph = own.finish(outcome.views);
    preparer_.add_compiled(std::move(graph), std::move(arguments));
  }
  const std::ptrdiff_t first = std::ssize(trace_.graph().nodes);
  join();
  joined_.emplace_back(first, std::ssize(trace_.graph().nodes));
}

void WarmupTrace::finish() {
  graph::Graph graph = trace_.graph();
  for (std::size_t at = joined_.size(); at > 0; --at) {
    const auto [first, last] = joined_[at - 1];
    graph.nodes.erase(graph.nodes.begin() + first, graph.nodes.begin() + last);
  }
  preparer_.add_eager(std::move(graph));
}

void warm_up(std::int64_t first, std::int64_t last,
             const std::function<void(std::int64_t)>& function) {
  require(function != nullptr, "warm_up: expected a function, but got none");
  require(first <= last &&
              static_cast<std::uint64_t>(last) - static_cast<std::uint64_t>(first) < max_sizes,
          "warm_up: expected a range of 1 to {} sizes, but got {} to {}", max_sizes, first, last);
  require<UnsupportedError>(
      graph::Trace::current() == nullptr,
      "warm_up: it cannot be called inside a compiled function or another warm-up");

  graph::Preparer preparer;
  const std::int64_t count = last - first + 1;
  const std::int64_t step = scattering_step(count);
  for (std::int64_t turn = 0; turn < count; ++turn) {
    WarmupTrace warmup(preparer);
    function(first + turn * step % count);
    warmup.finish();
  }
  preparer.finish();
}

}  // namespace tenslet
