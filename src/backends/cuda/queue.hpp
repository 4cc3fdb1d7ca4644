#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>

#include "backends/cuda/driver/context.hpp"
#include "backends/cuda/serpentine_order.hpp"
#include "runtime/backend.hpp"

namespace tenslet::cuda {

/// A stream, with the pinned memory that serves it. Any thread may use it.
class Queue final : public runtime::Queue {
 public:
  /// With `overlap`, each kernel may start while the one before it ends.
  Queue(const std::shared_ptr<const Context>& context, bool overlap);
  /// Waits, since work in flight may still touch the pinned memory.
  ~Queue() override;

  CUstream stream() const { return stream_.get(); }

  /// If the driver refuses any kernel, the device is lost.
  void launch(std::span<const runtime::Launch> launches);
  void upload(CUdeviceptr to, std::span<const std::byte> bytes);
  void download(CUdeviceptr from, std::span<std::byte> bytes);
  void synchronize();

 private:
  /// Uploads pass through pinned pages, because from other memory the driver may wait for the
  /// stream, and from a caller's pinned memory it returns before it has read. One page fills while
  /// the other drains, so the host waits only once it is a whole page ahead of the device.
  struct Page {
    explicit Page(const std::shared_ptr<const Context>& context)
        : memory(context), drained(context) {}

    PinnedMemory memory;
    OwnedEvent drained;
  };
  static constexpr std::size_t page_bytes = 2 << 20;

  /// The free part of the page being filled, which is never empty.
  std::span<std::byte> staging_room(const Current& driver);

  OwnedStream stream_;
  bool overlap_;
  SerpentineOrder order_;

  std::mutex staging_mutex_;
  std::array<Page, 2> pages_;
  std::size_t filling_ = 0;
  std::size_t filled_bytes_ = 0;
};

}  // namespace tenslet::cuda
