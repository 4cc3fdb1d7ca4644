#include "backends/cuda/queue.hpp"

#include <algorithm>
#include <cstring>
#include <exception>

#include "backends/cuda/communicator.hpp"
#include "backends/cuda/kernel.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {

Queue::Queue(const std::shared_ptr<const Context>& context, bool overlap)
    : stream_(context), overlap_(overlap), pages_{Page(context), Page(context)} {
  Current(*context)->create_stream(stream_.receive(), CU_STREAM_NON_BLOCKING);
}

Queue::~Queue() {
  stream_.context().clean_up(
      [&](const Driver& driver) { driver.synchronize_stream.attempt(stream_.get()); });
}

void Queue::launch(std::span<const runtime::Launch> launches) {
  const Context& context = stream_.context();
  const Current driver(context);
  bool has_begun = false;
  try {
    for (const runtime::Launch& launch : launches) {
      const auto& kernel = *static_cast<const Kernel*>(launch.kernel);
      // Only a recording forks, so here there is nothing to join.
      if (const CollectiveStep* step = kernel.collective.get(); step && !step->is_join()) {
        step->communicator->launch(step->call, pointer_to(launch.operands.front()), stream());
      }
      for (const Stage& stage : kernel.stages) {
        const Arguments arguments(context, stage, launch,
                                  {.is_backwards = order_.turn(kernel, stage)});
        has_begun = true;
        driver->check(launch_call(driver, stream(), overlap_, stage.call, arguments.data()),
                      stage.name.c_str());
      }
    }
  } catch (const std::exception& error) {
    if (has_begun) context.lose(error.what());
    throw;
  }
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
  // The wait may have ended because a collective was aborted.
  stream_.context().check_not_lost();
}

}  // namespace tenslet::cuda
