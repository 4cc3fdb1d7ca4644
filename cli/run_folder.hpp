// The folder that a training run writes to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include <tenslet/models/checkpoint.hpp>

namespace tenslet::cli {

/// File names, with their bytes.
using Files = std::map<std::string, std::string>;

/// The configuration and tokenizer files, which a tuned model shares with its source.
Files read_companion_files(const models::Checkpoint& checkpoint);

/// Holds the folder against other runs while it lives.
class RunFolder {
 public:
  enum class Intent : std::uint8_t { start, resume, overwrite };

  /// Makes the folder if need be. Throws FileError if another run has it, or if it holds anything
  /// that `intent` does not allow to be replaced.
  RunFolder(std::filesystem::path path, Intent intent);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  /// Removes the folder if it was made here and is still empty.
  ~RunFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  std::filesystem::path checkpoint() const { return path_ / "checkpoint.safetensors"; }

  /// Removes an earlier run's results, so that they are never taken for this one's.
  void clear_run() const;
  /// Replaces a file atomically.
  void write(const std::string& name, std::string_view bytes) const;
  /// Writes these, and removes any other companion files, which would be an earlier model's.
  void write_companions(const Files& files) const;

 private:
  void check(Intent intent) const;

  std::filesystem::path path_;
  bool is_new_ = false;
  int lock_ = -1;
};

}  // namespace tenslet::cli
