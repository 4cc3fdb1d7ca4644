#include "backends/cuda/queue.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>

#include "backends/cuda/kernel.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "ir/indexer.hpp"

namespace tenslet::cuda {
namespace {

/// The host's view of the struct in kernels/common.cuh.
struct IndexFault {
  std::atomic<std::int64_t> index = 0;
  std::atomic<std::int64_t> size = 0;
  std::atomic<std::uint32_t> indexer = 0;
};
static_assert(sizeof(IndexFault) == 3 * sizeof(std::int64_t));

}  // namespace

Queue::Queue(const std::shared_ptr<const Context>& context, bool overlap,
             std::shared_ptr<Couriers> couriers)
    : stream_(context), overlap_(overlap), fault_(context), pages_{Page(context), Page(context)} {
  const Current driver(*context);
  driver->create_stream(stream_.receive(), CU_STREAM_NON_BLOCKING);
  driver->allocate_pinned(fault_.receive(), sizeof(IndexFault), CU_MEMHOSTALLOC_DEVICEMAP);
  new (fault_.get()) IndexFault;
  driver->map_pinned(&fault_on_device_, fault_.get(), 0);
  courier_ = std::make_unique<Courier>(context, stream_.get(), overlap, std::move(couriers));
}

Queue::~Queue() {
  courier_.reset();
  stream_.context().clean_up(
      [&](const Driver& driver) { driver.synchronize_stream.attempt(stream_.get()); });
}

void Queue::launch(const runtime::Launch& launch, int& queued) {
  const auto& kernel = *static_cast<const Kernel*>(launch.kernel);
  const bool is_proven = kernel.has_launched.load(std::memory_order_relaxed);
  for (; queued < std::ssize(kernel.stages); ++queued) {
    const Stage& stage = kernel.stages[queued];
    const Arguments arguments(stream_.context(), stage, launch, fault(),
                              {.is_backwards = zigzag_.turn(kernel, stage)});
    const std::span parameters(arguments.data(), stage.parameters.size());
    const std::uint64_t failures = stream_.context().driver().failures();
    const bool is_safe = is_proven && failures == known_failures_.load(std::memory_order_relaxed);
    if (is_safe && courier_->try_post(stage.call, parameters)) continue;
    const Current driver(stream_.context());
    driver->check(launch_call(driver, stream(), overlap_, stage.call, parameters.data()),
                  stage.name.c_str());
    known_failures_.store(failures, std::memory_order_relaxed);
  }
  if (!is_proven) kernel.has_launched.store(true, std::memory_order_relaxed);
}

std::span<std::byte> Queue::staging_room(const Current& driver) {
  if (filled_bytes_ == page_bytes) {
    const std::size_t next = 1 - filling_;
    driver->record_event(pages_[filling_].drained.get(), stream());
    if (CUevent drained = pages_[next].drained.get()) driver->synchronize_event(drained);
    filling_ = next;
    filled_bytes_ = 0;
  }
  Page& page = pages_[filling_];
  if (page.memory.get() == nullptr) {
    driver->create_event(page.drained.receive(), CU_EVENT_DISABLE_TIMING);
    driver->allocate_pinned(page.memory.receive(), page_bytes, 0);
  }
  return std::span(static_cast<std::byte*>(page.memory.get()), page_bytes).subspan(filled_bytes_);
}

void Queue::upload(CUdeviceptr to, std::span<const std::byte> bytes) {
  const Current driver(stream_.context());
  const std::lock_guard lock(staging_mutex_);
  while (!bytes.empty()) {
    const std::span<std::byte> room = staging_room(driver);
    const std::size_t count = std::min(room.size(), bytes.size());
    std::memcpy(room.data(), bytes.data(), count);
    driver->copy_to_device(to, room.data(), count, stream());
    // The copy engine is fastest from an aligned source.
    filled_bytes_ += round_up(static_cast<std::int64_t>(count), runtime::block_alignment);
    to += count;
    bytes = bytes.subspan(count);
  }
}

void Queue::download(CUdeviceptr from, std::span<std::byte> bytes) {
  const Current driver(stream_.context());
  if (!bytes.empty()) driver->copy_to_host(bytes.data(), from, bytes.size(), stream());
  synchronize();
}

void Queue::synchronize() {
  Current(stream_.context())->synchronize_stream(stream());
  courier_->note_wait();
  auto& fault = *static_cast<IndexFault*>(fault_.get());
  if (fault.size == 0) return;
  const std::int64_t index = fault.index;
  const auto indexer = static_cast<ir::Indexer>(fault.indexer.load());
  const std::int64_t size = fault.size.exchange(0);
  if (size != 0) ir::refuse_index(indexer, index, size);
}

}  // namespace tenslet::cuda
