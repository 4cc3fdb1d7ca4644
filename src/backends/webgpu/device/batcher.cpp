#include "backends/webgpu/device/batcher.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::webgpu {
namespace {

constexpr std::int64_t page_bytes = 4 << 20;
/// A page starts with room for the parameters of a thousand dispatches.
constexpr std::int64_t parameter_room = 512 << 10;
/// Also the most submits that the host runs ahead of the device.
constexpr std::size_t max_pages = 8;
constexpr std::int64_t readback_bytes = 8 << 20;

// Past either of these, a submit's 16 us are small beside the work that it starts.
constexpr int worthwhile_dispatches = 64;
constexpr std::int64_t worthwhile_bytes = 128 << 20;

}  // namespace

Batcher::Batcher(Gpu& gpu)
    : gpu_(gpu),
      wgpu_(gpu.wgpu()),
      parameters_(gpu.make_buffer(parameter_room + max_parameter_bytes,
                                  WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst)),
      stamps_(gpu.make_buffer(sizeof(std::uint64_t),
                              WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc)),
      readback_{
          gpu.make_buffer(readback_bytes, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst)} {
  pages_.reserve(max_pages);
  // With one page in hand, a full device can always carry on.
  free_page();
}

Batcher::~Batcher() {
  // The callbacks that are still to come point at the pages.
  for (const Page& page : pages_) {
    if (!page.status) wgpu_.unmap_buffer(page.buffer.get());
  }
}

void Batcher::dispatch(const Dispatch& dispatch) {
  const std::span bytes = std::as_bytes(std::span(dispatch.parameters));
  if (batch().parameter_bytes + std::ssize(bytes) > parameter_room) submit();
  const double most_work = gpu_.adapter().target.max_dispatch_work();
  if (batch().dispatches > 0 && batch().work + dispatch.work > most_work) submit();
  Batch& open = batch();
  open.work += dispatch.work;
  const auto offset = static_cast<std::uint32_t>(open.parameter_bytes);
  std::ranges::copy(bytes, open.memory + offset);
  open.parameter_bytes += round_up(std::ssize(bytes), binding_alignment);
  open.bound_bytes += dispatch.bytes;
  ++open.dispatches;

  if (!open.pass) open.pass.reset(wgpu_.begin_pass(open.encoder.get(), nullptr));
  wgpu_.set_pipeline(open.pass.get(), dispatch.pipeline);
  wgpu_.set_group(open.pass.get(), 0, dispatch.group.get(), 1, &offset);
  wgpu_.dispatch(open.pass.get(), dispatch.grid[0], dispatch.grid[1], 1);
}

void Batcher::upload(WGPUBuffer to, std::int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (parameter_room + batch().upload_bytes == page_bytes) submit();
    Batch& open = batch();
    const std::int64_t start = parameter_room + open.upload_bytes;
    const std::int64_t count = std::min(page_bytes - start, std::ssize(bytes));
    std::memcpy(open.memory + start, bytes.data(), count);
    wgpu_.copy(encoder(), open.page->buffer.get(), start, to, offset, round_up(count, 4));
    open.upload_bytes += round_up(count, binding_alignment);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void Batcher::download(WGPUBuffer from, std::int64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    // Only whole words are copied.
    const std::int64_t lead = offset % 4;
    const std::int64_t count = std::min(readback_bytes - lead, std::ssize(bytes));
    const std::int64_t copied = round_up(lead + count, 4);
    start_download(from, offset - lead, copied, readback_);
    std::memcpy(bytes.data(), await_download(readback_, copied) + lead, count);
    wgpu_.unmap_buffer(readback_.buffer.get());
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void Batcher::start_download(WGPUBuffer from, std::int64_t offset, std::int64_t bytes, Page& to) {
  wgpu_.copy(encoder(), from, offset, to.buffer.get(), 0, bytes);
  to.submission = submit();
  map(to, WGPUMapMode_Read, bytes);
}

const std::byte* Batcher::await_download(Page& page, std::int64_t bytes) {
  await_mapping(page);
  return static_cast<const std::byte*>(wgpu_.get_const_range(page.buffer.get(), 0, bytes));
}

void Batcher::stamp(WGPUQuerySet queries) {
  const WGPUComputePassTimestampWrites writes{
      .querySet = queries,
      .beginningOfPassWriteIndex = WGPU_QUERY_SET_INDEX_UNDEFINED,
      .endOfPassWriteIndex = 0};
  const WGPUComputePassDescriptor descriptor{.timestampWrites = &writes};
  WGPUComputePassEncoder pass = wgpu_.begin_pass(encoder(), &descriptor);
  batch().pass.reset(pass);
  // Ends the pass, so that no later dispatch joins it.
  encoder();
}

std::uint64_t Batcher::read_stamp(WGPUQuerySet queries) {
  wait(submit());
  wgpu_.resolve(encoder(), queries, 0, 1, stamps_.get(), 0);
  std::uint64_t ticks = 0;
  download(stamps_.get(), 0, std::as_writable_bytes(std::span(&ticks, 1)));
  return ticks;
}

std::uint64_t Batcher::submit() {
  if (!batch_) return last_submission_;
  encoder();
  const Batch closed = *std::exchange(batch_, std::nullopt);
  // A lost device's encoders may hold command buffers that were never made.
  check_encoding();
  Page& page = *closed.page;
  wgpu_.unmap_buffer(page.buffer.get());

  // Only now is it known how many parameters have to go ahead of the work.
  const Owned<WGPUCommandEncoder> ahead = make_encoder();
  if (closed.parameter_bytes > 0) {
    wgpu_.copy(ahead.get(), page.buffer.get(), 0, parameters(), 0, closed.parameter_bytes);
  }
  const Owned<WGPUCommandBuffer> first(wgpu_.finish(ahead.get(), nullptr), wgpu_.release_commands);
  const Owned<WGPUCommandBuffer> second(wgpu_.finish(closed.encoder.get(), nullptr),
                                        wgpu_.release_commands);
  check_encoding();
  last_submission_ = gpu_.submit(std::array{first.get(), second.get()});
  page.submission = last_submission_;
  map(page, WGPUMapMode_Write, page_bytes);
  return last_submission_;
}

void Batcher::check_encoding() {
  try {
    gpu_.check("encoding commands");
  } catch (const std::exception& error) {
    // Work that was accepted will never run, so no later result could be trusted.
    gpu_.lose(error.what());
    throw;
  }
}

void Batcher::submit_if_worthwhile() {
  if (!batch_) return;
  if (batch_->dispatches >= worthwhile_dispatches || batch_->bound_bytes >= worthwhile_bytes)
    submit();
}

bool Batcher::is_done(std::uint64_t submission) {
  const auto holds_it_up = [&](const Page& page) {
    return !page.status && page.submission <= submission;
  };
  if (std::ranges::none_of(pages_, holds_it_up)) return true;
  gpu_.check("polling");
  gpu_.poll(nullptr);
  return std::ranges::none_of(pages_, holds_it_up);
}

void Batcher::wait(std::uint64_t submission) {
  gpu_.check("waiting");
  if (!is_done(submission)) gpu_.poll(&submission);
  gpu_.check("waiting");
}

void Batcher::wait_at_exit() noexcept {
  try {
    wait(submit());
  } catch (const Error&) {
    // Nobody is left to tell, but a driver that shuts down while it is at work crashes.
    gpu_.settle();
  }
}

Batcher::Batch& Batcher::batch() {
  if (batch_) return *batch_;
  gpu_.check("starting a batch");
  Page& page = free_page();
  auto* memory = static_cast<std::byte*>(wgpu_.get_range(page.buffer.get(), 0, page_bytes));
  return batch_.emplace(Batch{&page, memory, make_encoder(), {nullptr, wgpu_.release_pass}});
}

WGPUCommandEncoder Batcher::encoder() {
  Batch& open = batch();
  if (open.pass) wgpu_.end_pass(open.pass.get());
  open.pass.reset();
  return open.encoder.get();
}

Owned<WGPUCommandEncoder> Batcher::make_encoder() {
  Owned<WGPUCommandEncoder> made(wgpu_.create_encoder(gpu_.device(), nullptr),
                                 wgpu_.release_encoder);
  check_encoding();
  return made;
}

Batcher::Page& Batcher::free_page() {
  auto oldest = std::ranges::min_element(pages_, {}, &Page::submission);
  if (pages_.empty() || (pages_.size() < max_pages && !is_done(oldest->submission))) {
    try {
      pages_.push_back(
          {gpu_.make_buffer(page_bytes, WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc)});
      map(pages_.back(), WGPUMapMode_Write, page_bytes);
      oldest = std::prev(pages_.end());
    } catch (const OutOfMemoryError&) {
      if (pages_.empty()) throw;
    } catch (const std::bad_alloc&) {
      if (pages_.empty()) throw;
    }
  }
  await_mapping(*oldest);
  return *oldest;
}

void Batcher::map(Page& page, WGPUMapMode mode, std::int64_t bytes) {
  const auto note_status = [](WGPUMapAsyncStatus status, WGPUStringView, void* asked, void* gpu) {
    static_cast<Page*>(asked)->status = status;
    // wgpu then destroys every buffer, and asking for the memory of any would abort.
    if (status != WGPUMapAsyncStatus_Success) {
      static_cast<Gpu*>(gpu)->lose("a buffer could not be mapped");
    }
  };
  page.status.reset();
  wgpu_.map_buffer(page.buffer.get(), mode, 0, bytes,
                   {.mode = WGPUCallbackMode_AllowSpontaneous,
                    .callback = note_status,
                    .userdata1 = &page,
                    .userdata2 = &gpu_});
}

void Batcher::await_mapping(Page& page) {
  while (!page.status) {
    gpu_.check("mapping a buffer");
    gpu_.poll(page.submission > 0 ? &page.submission : nullptr);
  }
  gpu_.check("mapping a buffer");
}

}  // namespace tenslet::webgpu
