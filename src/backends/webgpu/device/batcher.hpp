// Gathers work into few submits, since one costs as much as five dispatches. One thread uses it at
// a time.
//
// Each batch has a page of host memory, which carries its uploads and its dispatches' parameters.
// wgpu's own way to write a buffer allocates each time, and loses the device if that fails.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/webgpu/device/buffers.hpp"

namespace tenslet::webgpu {

/// A step that is ready to be encoded, and valid.
struct Dispatch {
  WGPUComputePipeline pipeline = nullptr;
  BindGroup group;
  std::vector<std::uint32_t> parameters;
  std::array<std::uint32_t, 2> grid{};
  /// All that it binds.
  std::int64_t bytes = 0;
  /// As `Step::work`.
  double work = 0;
};

class Batcher {
 public:
  /// A buffer that the host sees between submits.
  struct Page {
    Owned<WGPUBuffer> buffer;
    /// The last submit that used it.
    std::uint64_t submission = 0;
    /// Of the request to map it, once that is answered.
    std::optional<WGPUMapAsyncStatus> status;
  };

  explicit Batcher(Gpu& gpu);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  /// The uniform buffer that every dispatch reads.
  WGPUBuffer parameters() const { return parameters_.get(); }

  /// A driver resets a GPU that spends seconds on one submit. So this submits first if the batch
  /// would otherwise hold more than `Target::max_dispatch_work`.
  void dispatch(const Dispatch& dispatch);
  /// `offset` is a multiple of four, and the length is rounded up to one.
  void upload(WGPUBuffer to, std::int64_t offset, std::span<const std::byte> bytes);
  /// Waits.
  void download(WGPUBuffer from, std::int64_t offset, std::span<std::byte> bytes);
  /// The two halves of that, for whole words and a page that the host may read. The second waits
  /// for no later work, and leaves the page mapped.
  void start_download(WGPUBuffer from, std::int64_t offset, std::int64_t bytes, Page& to);
  const std::byte* await_download(Page& page, std::int64_t bytes);
  /// Has the device note the time in the first of `queries`, once the work so far is done.
  void stamp(WGPUQuerySet queries);
  /// Waits, and gives that time in the device's ticks.
  std::uint64_t read_stamp(WGPUQuerySet queries);

  /// Submits whatever has been gathered. Returns a number that covers all the work so far.
  std::uint64_t submit();
  /// Submits if so much has been gathered that the device should not be kept from it.
  void submit_if_worthwhile();
  bool is_done(std::uint64_t submission);
  /// Whether all that has been submitted is done.
  bool is_idle() { return is_done(last_submission_); }
  void wait(std::uint64_t submission);
  /// Waits for all the work so far, or on a lost device for what it had been given.
  void wait_at_exit() noexcept;

 private:
  struct Batch {
    Page* page;
    std::byte* memory;
    Owned<WGPUCommandEncoder> encoder;
    Owned<WGPUComputePassEncoder> pass;
    std::int64_t parameter_bytes = 0;
    std::int64_t upload_bytes = 0;
    int dispatches = 0;
    std::int64_t bound_bytes = 0;
    double work = 0;
  };

  Batch& batch();
  /// Of the open batch, outside any pass.
  WGPUCommandEncoder encoder();
  Owned<WGPUCommandEncoder> make_encoder();
  /// Throws, and loses the device, if any call has failed.
  void check_encoding();
  Page& free_page();
  void map(Page& page, WGPUMapMode mode, std::int64_t bytes);
  void await_mapping(Page& page);

  Gpu& gpu_;
  const Library& wgpu_;
  Owned<WGPUBuffer> parameters_;
  Owned<WGPUBuffer> stamps_;
  Page readback_;
  /// Has room for all of them from the start, so none ever moves.
  std::vector<Page> pages_;
  std::optional<Batch> batch_;
  std::uint64_t last_submission_ = 0;
};

}  // namespace tenslet::webgpu
