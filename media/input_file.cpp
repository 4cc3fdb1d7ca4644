#include "input_file.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include <tenslet/error.hpp>

namespace tenslet::media {
namespace {

[[noreturn]] void fail_to(std::string_view action) {
  throw FileError(fmt::format("cannot {} it: {}", action, std::generic_category().message(errno)));
}

}  // namespace

InputFile::InputFile(const std::filesystem::path& path) {
  std::unique_ptr<std::FILE, Close> opened(std::fopen(path.c_str(), "rbe"));
  if (!opened) fail_to("open");
  struct stat status {};
  if (fstat(fileno(opened.get()), &status) == 0 && S_ISREG(status.st_mode)) {
    stream_ = std::move(opened);
    size_ = status.st_size;
  } else {
    copy_from(opened.get());
  }
}

InputFile InputFile::standard_input() {
  InputFile file;
  file.copy_from(stdin);
  return file;
}

void InputFile::copy_from(std::FILE* source) {
  constexpr std::string_view copying = "make a temporary copy of";
  // It has no name, so the system removes it however the program ends.
  stream_.reset(std::tmpfile());
  if (!stream_) fail_to(copying);
  std::array<char, 1 << 16> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), source)) {
    if (std::fwrite(block.data(), 1, count, stream()) != count) fail_to(copying);
    size_ += static_cast<std::int64_t>(count);
  }
  if (std::ferror(source) != 0) fail_to("read");
  // Seeking also writes what is buffered.
  if (std::fseek(stream(), 0, SEEK_SET) != 0) fail_to(copying);
}

std::int64_t InputFile::read_at(std::int64_t offset, std::span<std::uint8_t> bytes) const noexcept {
  std::int64_t total = 0;
  while (total < std::ssize(bytes)) {
    const std::span<std::uint8_t> rest = bytes.subspan(total);
    const ssize_t count = pread(fileno(stream()), rest.data(), rest.size(), offset + total);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return -1;
    if (count > 0) total += count;
  }
  return total;
}

std::string InputFile::bytes_at(std::int64_t offset, std::int64_t count) const {
  std::string bytes(std::clamp<std::int64_t>(size_ - offset, 0, count), '\0');
  const std::int64_t found =
      read_at(offset, {reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size()});
  if (found < 0) fail_to("read");
  bytes.resize(found);
  return bytes;
}

std::uint64_t number_at(std::string_view bytes, std::uint64_t offset, std::uint64_t count,
                        bool is_big_endian) {
  std::uint64_t value = 0;
  if (offset + count > bytes.size()) return value;
  for (std::uint64_t at = 0; at < count; ++at) {
    const char byte = bytes[offset + (is_big_endian ? at : count - 1 - at)];
    value = value << 8 | static_cast<std::uint8_t>(byte);
  }
  return value;
}

bool has_signature(std::string_view bytes, std::string_view signature) {
  return std::ranges::equal(signature, bytes.substr(0, signature.size()),
                            [](char wanted, char byte) { return wanted == '?' || wanted == byte; });
}

}  // namespace tenslet::media
