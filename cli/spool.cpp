#include "spool.hpp"

#include <cstdio>

namespace tenslet::cli {
namespace {

constexpr std::size_t max_buffer_bytes = 1 << 16;
constexpr const char* name = "a temporary file";

}  // namespace

void Spool::append(std::string_view bytes) {
  buffer_.append(bytes);
  if (buffer_.size() >= max_buffer_bytes) spill();
}

void Spool::spill() {
  if (!file_) file_.reset(std::tmpfile());
  if (!file_ || std::fwrite(buffer_.data(), 1, buffer_.size(), file_.get()) != buffer_.size()) {
    fail_to("write", name);
  }
  buffer_.clear();
}

void Spool::drain(const std::function<void(std::string_view)>& take) {
  if (file_) {
    if (std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_to("write", name);
    std::string block(max_buffer_bytes, '\0');
    while (const std::size_t count = std::fread(block.data(), 1, block.size(), file_.get())) {
      take({block.data(), count});
    }
    if (std::ferror(file_.get()) != 0) fail_to("read", name);
  }
  take(buffer_);
}

}  // namespace tenslet::cli
