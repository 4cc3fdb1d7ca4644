#include "runtime/readback.hpp"

#include <tenslet/error.hpp>

#include "runtime/fault_slot.hpp"
#include "runtime/faults.hpp"

namespace tenslet::runtime {
namespace {

/// All that it puts between the stream's launches is a marker.
class SideStreamReadback final : public Readback {
 public:
  SideStreamReadback(const View& view, StreamTimeline& timeline)
      : context_(view.storage->context()),
        from_(view.address()),
        taint_(view.storage->taint()),
        ready_(context_.backend().mark(timeline.queue(), false)) {}

  void read(std::span<std::byte> bytes) override {
    const detail::StreamState side(context_);
    context_.backend().wait(side.timeline.queue(), *ready_);
    context_.backend().download(side.timeline.queue(), from_, bytes);
    if (shows_fault()) report_faults(*context_.current_stream(), taint_);
  }

 private:
  /// To report a fault is to wait for the later work too, so the records are only looked at first.
  bool shows_fault() const {
    if (taint_.slots == nullptr) return false;
    try {
      for (const FaultSlot* slot : *taint_.slots) slot->record().report();
    } catch (const Error&) {
      return true;
    }
    return false;
  }

  Context& context_;
  Address from_;
  Taint taint_;
  std::unique_ptr<Marker> ready_;
};

}  // namespace

std::unique_ptr<Readback> start_readback(const View& view, std::int64_t bytes) {
  Context& context = view.storage->context();
  StreamTimeline& timeline = context.current_timeline();
  view.storage->order(timeline, Access::read);
  ++context.counters().downloads;
  auto* factory = dynamic_cast<ReadbackFactory*>(&context.backend());
  if (factory == nullptr) return std::make_unique<SideStreamReadback>(view, timeline);
  return factory->start_readback(view.address(), bytes);
}

}  // namespace tenslet::runtime
