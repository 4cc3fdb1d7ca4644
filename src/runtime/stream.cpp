#include <tenslet/stream.hpp>

#include "base/check.hpp"
#include "runtime/context.hpp"
#include "runtime/exchange.hpp"
#include "runtime/faults.hpp"

namespace tenslet {

using runtime::Context;

struct detail::EventState {
  Context& context;
  std::unique_ptr<runtime::Marker> marker;
};

namespace {

detail::StreamState& state_of(const Stream& stream) {
  require(stream.state() != nullptr, "this Stream has been moved from");
  return *stream.state();
}

}  // namespace

Stream::Stream(Device device)
    : state_(std::make_shared<detail::StreamState>(Context::of(device))) {}

Device Stream::device() const { return state_of(*this).context.device(); }

void Stream::synchronize() const {
  const detail::StreamState& state = state_of(*this);
  ++state.context.counters().syncs;
  state.timeline.drain([&] { state.context.backend().synchronize(state.timeline.queue()); });
  state.context.exchange().give_back();
  runtime::report_faults(state);
}

Stream current_stream(Device device) { return Stream(Context::of(device).current_stream()); }

void synchronize(Device device) { current_stream(device).synchronize(); }

StreamScope::StreamScope(const Stream& stream) : previous_(current_stream(stream.device())) {
  stream.state()->context.set_current_stream(stream.state());
}

StreamScope::~StreamScope() { previous_.state()->context.set_current_stream(previous_.state()); }

Event::Event(const Stream& stream) {
  const detail::StreamState& state = state_of(stream);
  state_ = std::make_shared<detail::EventState>(detail::EventState{
      state.context, state.context.backend().mark(state.timeline.queue(), true)});
}

double Event::seconds_since(const Event& start) const {
  require(state_ && start.state_, "seconds_since: this Event has been moved from");
  Context& context = state_->context;
  require(&context == &start.state_->context,
          "seconds_since: expected events of one device, but got {} and {}",
          start.state_->context.device(), context.device());
  ++context.counters().syncs;
  return context.backend().seconds_between(*start.state_->marker, *state_->marker);
}

}  // namespace tenslet
