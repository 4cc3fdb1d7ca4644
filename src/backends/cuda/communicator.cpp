#include "backends/cuda/communicator.hpp"

#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>

#include "base/check.hpp"
#include "base/environment.hpp"

namespace tenslet::cuda {
namespace {

using Kind = ir::Collective::Kind;

constexpr std::chrono::milliseconds poll_time{50};
/// How long an exit waits for NCCL to abort.
constexpr std::chrono::seconds abort_time{5};
constexpr const char* failure = "a collective failed";

runtime::Library open_nccl() {
  const std::string chosen = variable("TENSLET_NCCL");
  std::string reason;
  if (const auto library = runtime::Library::open(chosen.empty() ? Nccl::name : chosen, reason)) {
    return *library;
  }
  fail<DeviceError>(
      "init: several ranks on CUDA need NCCL. Install it, or set TENSLET_NCCL to its file ({})",
      reason);
}

Nccl::Type summed_type(DType dtype) {
  if (dtype == float32) return Nccl::Type::float32;
  return dtype == int32 ? Nccl::Type::int32 : Nccl::Type::int64;
}

}  // namespace

Communicator::Communicator(const std::shared_ptr<const Context>& context,
                           const runtime::World& world)
    : context_(context), world_(world), nccl_{open_nccl()}, capturing_(context) {
  Current(*context)->create_stream(capturing_.receive(), CU_STREAM_NON_BLOCKING);
}

std::shared_ptr<Communicator> Communicator::connect(const std::shared_ptr<const Context>& context,
                                                    runtime::World& world) {
  auto self = std::make_shared<Communicator>(context, world);
  const auto require_success = [self](Nccl::Result result) {
    if (result != 0) fail<DeviceError>("init: {}", self->explain(result));
  };
  Nccl::UniqueId id{};
  if (world.rank() == 0) require_success(self->nccl_.make_id(&id));
  world.run({{.kind = Kind::broadcast}, {.dtype = uint8, .shape = {sizeof(id)}}}, &id);

  const bool is_connected = runtime::ends_within(world.timeout(), [self, id, require_success] {
    const Current driver(*self->context_);
    require_success(self->nccl_.init(&self->ranks_, self->world_.size(), id, self->world_.rank()));
  });
  if (!is_connected) throw DeviceError(world.lateness("NCCL's start"));
  std::thread(&Communicator::follow_progress, self).detach();
  std::thread(&Communicator::enforce_timeout, self).detach();
  return self;
}

std::string Communicator::explain(Nccl::Result result) const {
  return fmt::format("NCCL failed on rank {}: {}. {}", world_.rank(), nccl_.error_string(result),
                     nccl_.last_error(nullptr));
}

void Communicator::check(Nccl::Result result) const {
  if (result != 0) context_->note_loss(failure, explain(result).c_str());
  context_->check_not_lost();
}

Nccl::Result Communicator::call_nccl(const runtime::CollectiveCall& call, CUdeviceptr buffer,
                                     CUstream stream) {
  const auto count = static_cast<std::size_t>(call.count);
  const std::size_t bytes = count * size_of(call.dtype);
  auto* const all = reinterpret_cast<void*>(buffer);
  auto* const own_row = reinterpret_cast<void*>(buffer + world_.rank() * bytes);
  switch (call.collective.kind) {
    case Kind::all_reduce:
      return nccl_.all_reduce(all, all, count, summed_type(call.dtype), Nccl::Op::sum, ranks_,
                              stream);
    case Kind::reduce_scatter:
      return nccl_.reduce_scatter(all, own_row, count, summed_type(call.dtype), Nccl::Op::sum,
                                  ranks_, stream);
    case Kind::all_gather:
      return nccl_.all_gather(own_row, all, bytes, Nccl::Type::uint8, ranks_, stream);
    default:
      return nccl_.broadcast(all, all, bytes, Nccl::Type::uint8, call.collective.root, ranks_,
                             stream);
  }
}

void Communicator::launch(const runtime::CollectiveCall& call, CUdeviceptr buffer,
                          CUstream stream) {
  const std::lock_guard lock(nccl_mutex_);
  watch(stream, [&] { check(call_nccl(call, buffer, stream)); });
}

void Communicator::capture(const runtime::CollectiveCall& call, CUdeviceptr buffer,
                           OwnedGraph& graph) {
  const std::lock_guard lock(nccl_mutex_);
  const Current driver(*context_);
  // NCCL connects to a rank when it first needs to, so even a capture may wait for one.
  watch(capturing_.get(), [&] {
    // A relaxed capture forbids other threads nothing.
    driver->begin_capture(capturing_.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
    const Nccl::Result result = call_nccl(call, buffer, capturing_.get());
    const CUresult ending = driver->end_capture.attempt(capturing_.get(), graph.receive());
    check(result);
    driver->check(ending, "cuStreamEndCapture");
  });
}

void Communicator::watch(CUstream stream, const std::function<void()>& queue_work) {
  const Current driver(*context_);
  const auto work = std::make_shared<Work>(context_);
  driver->create_event(work->end.receive(), CU_EVENT_DISABLE_TIMING);
  {
    const std::lock_guard lock(work_mutex_);
    if (unfinished_.empty()) waiting_since_ = Clock::now();
    unfinished_.push_back(work);
  }
  try {
    queue_work();
    driver->record_event(work->end.get(), stream);
  } catch (const std::exception& error) {
    // The other ranks may be a call ahead now.
    context_->note_loss(failure, error.what());
    work->is_queued = true;
    throw;
  }
  work->is_queued = true;
}

std::shared_ptr<Communicator::Work> Communicator::oldest_work() {
  const std::lock_guard lock(work_mutex_);
  return unfinished_.empty() ? nullptr : unfinished_.front();
}

void Communicator::follow_progress() {
  while (!has_stopped_) {
    const std::shared_ptr<Work> work = oldest_work();
    bool has_ended = false;
    if (work && work->is_queued) {
      // An error ends the work too, and the next call that can throw meets it.
      context_->clean_up([&](const Driver& driver) {
        has_ended = driver.query_event.attempt(work->end.get()) != CUDA_ERROR_NOT_READY;
      });
    }
    if (!has_ended) {
      std::this_thread::sleep_for(poll_time);
      continue;
    }
    const std::lock_guard lock(work_mutex_);
    unfinished_.pop_front();
    waiting_since_ = Clock::now();
  }
}

void Communicator::enforce_timeout() {
  std::string reason;
  while (reason.empty()) {
    std::this_thread::sleep_for(poll_time);
    if (const std::lock_guard lock(work_mutex_); unfinished_.empty()) continue;
    Nccl::Result result = 0;
    nccl_.asynchronous_error(ranks_, &result);
    if (result != 0) {
      reason = explain(result);
    } else if (Clock::now() - waiting_since_.load() > world_.timeout()) {
      reason = world_.lateness("a collective");
    }
  }
  // The abort wakes the program, whose exit would then take NCCL apart beneath this thread.
  static auto* const aborting = new std::timed_mutex;
  const std::lock_guard lock(*aborting);
  std::atexit([] { const std::unique_lock done(*aborting, abort_time); });
  context_->note_loss(failure, reason.c_str());
  has_stopped_ = true;
  nccl_.abort(ranks_);
}

}  // namespace tenslet::cuda
