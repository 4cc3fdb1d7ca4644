#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "backends/cuda/call.hpp"

namespace tenslet::cuda {

/// A launch that has yet to reach the driver.
struct alignas(64) Parcel {
  /// Enough for all but the kernels that list many tensors.
  static constexpr std::size_t capacity = 1536;

  Call call;
  std::array<std::byte, capacity> parameters;
};

/// Gives parcels to the driver. Patching a graph's node costs a third of a launch or less, even to
/// another function, so a run of parcels is written over the nodes of one graph, and goes as that.
/// Used by one thread at a time.
class Batcher {
 public:
  /// On an H200, 8 and 32 are no faster. Up to this many parcels go singly at the end of a burst.
  static constexpr std::size_t batch_size = 16;

  Batcher(std::shared_ptr<const Context> context, CUstream stream, bool overlap)
      : context_(std::move(context)), stream_(stream), overlap_(overlap) {}

  /// Of up to `batch_size` parcels, queues the first or all, and says how many. If it throws, it
  /// has queued none.
  std::size_t send(const Current& driver, std::span<const Parcel* const> parcels);

 private:
  bool try_send_together(const Current& driver, std::span<const Parcel* const> parcels);

  std::shared_ptr<const Context> context_;
  CUstream stream_;
  bool overlap_;
  bool has_failed_ = false;
  /// Made from the first batch.
  std::optional<Chain> chain_;
  std::array<CUgraphNode, batch_size> nodes_{};
};

}  // namespace tenslet::cuda
