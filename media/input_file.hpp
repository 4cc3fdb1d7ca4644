// The one file that a decoder may read.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace tenslet::media {

/// It has a size and can seek. No FileError of its own names it: the library's entry points do.
class InputFile {
 public:
  /// Anything but a regular file is first copied to a temporary one.
  explicit InputFile(const std::filesystem::path& path);
  static InputFile standard_input();

  std::int64_t size() const { return size_; }
  /// At the start of the file, whatever `read_at` has read.
  std::FILE* stream() const { return stream_.get(); }

  /// Fills `bytes` unless the file ends first. Returns their count, or -1 with errno set.
  std::int64_t read_at(std::int64_t offset, std::span<std::uint8_t> bytes) const noexcept;
  /// Up to `count` bytes.
  std::string bytes_at(std::int64_t offset, std::int64_t count) const;

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  InputFile() = default;
  void copy_from(std::FILE* source);

  std::unique_ptr<std::FILE, Close> stream_;
  std::int64_t size_ = 0;
};

/// The unsigned number in the `count` bytes at `offset`, or zero if they are not all there.
std::uint64_t number_at(std::string_view bytes, std::uint64_t offset, std::uint64_t count,
                        bool is_big_endian = false);

/// Whether `bytes` start with `signature`, in which a question mark stands for any byte.
bool has_signature(std::string_view bytes, std::string_view signature);

}  // namespace tenslet::media
