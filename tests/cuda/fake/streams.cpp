// The double's streams and events.
#include <utility>

#include "cuda/fake/machine.hpp"

void fake_cuda::Stream::run_until(std::size_t count) {
  while (finished < count) {
    const std::function<void()> work = std::move(pending.front());
    pending.pop_front();
    ++finished;
    if (card->sticky_error == CUDA_SUCCESS) work();
  }
}

using namespace fake_cuda;

namespace {

struct Event : Object {
  bool is_reached() const { return stream == nullptr || stream->finished >= position; }
  void reach() const {
    if (stream != nullptr) stream->run_until(position);
  }

  bool timed = false;
  /// Null until it is recorded.
  std::shared_ptr<Stream> stream;
  std::size_t position = 0;
};

}  // namespace

CUresult cuCtxSynchronize() {
  return call(__func__, CallKind::bookkeeping, [&] {
    ++machine().activity.waits;
    for (const auto& [handle, object] : machine().objects) {
      auto* stream = dynamic_cast<Stream*>(object.get());
      if (stream != nullptr && stream->card == &current_card()) stream->drain();
    }
    report_crash();
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    demand(flags == CU_STREAM_NON_BLOCKING, "the stream would wait for other libraries' work");
    publish(stream, std::make_shared<Stream>());
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  // Work in flight still runs, and must find its memory there.
  const CUresult result =
      call(__func__, CallKind::bookkeeping, [&] { resolve<Stream>(stream)->drain(); });
  return result == CUDA_SUCCESS ? destroy<Stream>(__func__, stream) : result;
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, CallKind::bookkeeping, [&] {
    ++machine().activity.waits;
    resolve<Stream>(stream)->drain();
    report_crash();
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return call(__func__, [&] {
    resolve<Stream>(stream)->pending.emplace_back(
        [as_recorded = *resolve<Event>(event)] { as_recorded.reach(); });
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call(__func__, [&] {
    const auto event = std::make_shared<Event>();
    event->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    publish(handle, event);
  });
}

CUresult cuEventDestroy(CUevent event) { return destroy<Event>(__func__, event); }

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return call(__func__, [&] {
    const std::shared_ptr<Event> event = resolve<Event>(handle);
    event->stream = resolve<Stream>(stream);
    event->position = event->stream->queued();
  });
}

/// The event is reached through a stream of its own, which waits for all the card's others.
extern "C" CUresult cuCtxRecordEvent(CUcontext /*context*/, CUevent handle) {
  return call(__func__, CallKind::bookkeeping, [&] {
    const std::shared_ptr<Event> event = resolve<Event>(handle);
    event->stream = std::make_shared<Stream>();
    event->stream->card = &current_card();
    for (const auto& [key, object] : machine().objects) {
      const auto stream = std::dynamic_pointer_cast<Stream>(object);
      if (stream == nullptr || stream->card != &current_card()) continue;
      event->stream->pending.emplace_back(
          [stream, position = stream->queued()] { stream->run_until(position); });
    }
    event->position = event->stream->queued();
  });
}

/// Says "not yet" once if there is work ahead, which then runs, so that polling ends.
CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] {
    const std::shared_ptr<Event> event = resolve<Event>(handle);
    if (event->is_reached()) return;
    event->reach();
    throw Refusal{CUDA_ERROR_NOT_READY};
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] {
    ++machine().activity.waits;
    resolve<Event>(event)->reach();
    report_crash();
  });
}

// Newer headers rename this to a symbol that the oldest supported driver lacks.
#undef cuEventElapsedTime

/// Each item of work takes a microsecond.
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] {
    const auto time_of = [](CUevent handle) {
      const std::shared_ptr<Event> event = resolve<Event>(handle);
      demand(event->timed && event->stream != nullptr, "an event is untimed or unrecorded");
      demand(event->is_reached(), "an event has not been reached");
      return static_cast<double>(event->position) * 1e-3;
    };
    *milliseconds = static_cast<float>(time_of(end) - time_of(start));
  });
}
