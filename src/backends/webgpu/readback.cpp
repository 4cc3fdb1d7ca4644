#include "backends/webgpu/readback.hpp"

#include <cstring>
#include <utility>

#include <tenslet/error.hpp>

namespace tenslet::webgpu {
namespace {

class Readback final : public runtime::Readback {
 public:
  Readback(std::shared_ptr<Session> session, runtime::Address from, std::int64_t bytes)
      : session_(std::move(session)), range_(whole_words(from, bytes)), lead_(from.offset % 4) {
    const Session::Lock lock(*session_);
    page_ = std::make_unique<Batcher::Page>(Batcher::Page{session_->gpu.make_buffer(
        range_.bytes, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst)});
    session_->batcher.start_download(session_->buffers.buffer_of(range_), range_.offset,
                                     range_.bytes, *page_);
  }

  ~Readback() override {
    try {
      const Session::Lock lock(*session_);
      await();
      page_.reset();
    } catch (const Error&) {
      // The device is lost or out of reach, and a callback may still point at the page.
      [[maybe_unused]] const Batcher::Page* const abandoned = page_.release();
    }
  }

  void read(std::span<std::byte> bytes) override {
    const Session::Lock lock(*session_);
    std::memcpy(bytes.data(), await() + lead_, bytes.size());
  }

 private:
  const std::byte* await() {
    if (mapped_ == nullptr) mapped_ = session_->batcher.await_download(*page_, range_.bytes);
    return mapped_;
  }

  std::shared_ptr<Session> session_;
  BufferRange range_;
  std::int64_t lead_;
  std::unique_ptr<Batcher::Page> page_;
  const std::byte* mapped_ = nullptr;
};

}  // namespace

std::unique_ptr<runtime::Readback> start_readback(std::shared_ptr<Session> session,
                                                  runtime::Address from, std::int64_t bytes) {
  return std::make_unique<Readback>(std::move(session), from, bytes);
}

}  // namespace tenslet::webgpu
