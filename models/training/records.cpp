#include "training/records.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "fail.hpp"

namespace tenslet::models {
namespace {

constexpr std::size_t max_bytes_in_memory = 4 << 20;

[[noreturn]] void fail_to(const char* action,
                          std::error_code error = {errno, std::generic_category()}) {
  fail<FileError>("training: cannot {} the data's temporary file, whose folder TMPDIR names: {}",
                  action, error.message());
}

}  // namespace

Records::~Records() {
  if (file_ >= 0) ::close(file_);
}

void Records::append(std::span<const std::byte> record) {
  if (latest_.size() >= max_bytes_in_memory) spill();
  latest_.insert(latest_.end(), record.begin(), record.end());
  starts_.push_back(bytes() + std::ssize(record));
}

void Records::spill() {
  if (file_ < 0) {
    std::error_code error;
    std::string name = std::filesystem::temp_directory_path(error) / "tenslet-XXXXXX";
    if (error) fail_to("make", error);
    file_ = ::mkostemp(name.data(), O_CLOEXEC);
    if (file_ < 0) fail_to("make");
    ::unlink(name.c_str());
  }
  for (std::int64_t done = 0; done < std::ssize(latest_);) {
    const ssize_t count = ::pwrite(file_, &latest_[done], latest_.size() - done, spilled_ + done);
    if (count < 0) fail_to("write");
    done += count;
  }
  spilled_ += std::ssize(latest_);
  latest_.clear();
}

void Records::read_at(std::int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty() && offset < spilled_) {
    const ssize_t count =
        ::pread(file_, bytes.data(), std::min(std::ssize(bytes), spilled_ - offset), offset);
    if (count <= 0) fail_to("read");
    offset += count;
    bytes = bytes.subspan(count);
  }
  if (!bytes.empty()) std::copy_n(&latest_[offset - spilled_], bytes.size(), bytes.begin());
}

}  // namespace tenslet::models
