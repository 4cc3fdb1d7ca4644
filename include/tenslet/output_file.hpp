#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include <tenslet/export.hpp>

namespace tenslet {

/// A file that is written a piece at a time, and replaces `path` as `write_file` does. Until
/// `commit`, what was there stays whole. Every failure is a FileError.
class TENSLET_API OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  /// First writes `header` over the file's start, for what is known only at the end.
  void commit(std::span<const std::byte> header = {});

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tenslet
