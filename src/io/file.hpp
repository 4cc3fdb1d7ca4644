// Reading and replacing files. Every failure is a FileError that starts with the file's name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace tenslet::io {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// A regular file. It is read, not mapped: a mapped file that shrinks kills the process.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }

  /// Fills all of `bytes`.
  void read(std::int64_t offset, std::span<std::byte> bytes) const;
  std::string read_text(std::int64_t offset, std::int64_t count) const;

 private:
  std::string name_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
};

/// A file that takes the place of another at `commit`, and otherwise leaves no trace. If its
/// process is killed, the next one to write in that folder removes it.
class ReplacementFile {
 public:
  explicit ReplacementFile(const std::filesystem::path& path);
  ~ReplacementFile();

  void write(std::span<const std::byte> bytes);
  /// The next write goes over the file's start.
  void rewind();

  /// Makes the contents durable, which is where a full disk may first show.
  void sync();
  /// Makes the contents durable, then gives them the target's name.
  void commit();

 private:
  int create_temporary();

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

}  // namespace tenslet::io
