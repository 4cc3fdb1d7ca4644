// The folder that a training run writes to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include <tenslet/models/model.hpp>

namespace tenslet::cli {

/// File names, with their bytes.
using Files = std::map<std::string, std::string>;

/// The configuration and tokenizer files, which a tuned model shares with its source.
Files companions_of(const models::Model& model);

/// Holds the folder against other runs while it lives. A manifest in the folder has a checksum of
/// each file that a run wrote, and no other file is ever replaced or deleted.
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

  static constexpr const char* checkpoint_name = "checkpoint.safetensors";
  static constexpr const char* weights_name = "model.safetensors";
  static constexpr const char* chart_name = "loss.svg";

  std::filesystem::path checkpoint() const { return path_ / checkpoint_name; }

  /// Throws FileError now, before any training, if a user's file is in the way of the run's.
  void check_room_for(const Files& companions) const;

  /// `write` fills an empty staging folder, whose files then replace the run that was here. A
  /// failure in `write` leaves that run whole. If the process dies while the files are being
  /// moved, the next run moves the rest.
  void publish(const std::function<void(const std::filesystem::path& staging)>& write) const;

 private:
  std::filesystem::path staging() const { return path_ / ".tenslet-staging"; }
  void check_intent() const;
  void write_missing_manifest(const Files& companions) const;
  void move_staged_files() const;

  std::filesystem::path path_;
  Intent intent_;
  bool is_new_ = false;
  int lock_ = -1;
};

}  // namespace tenslet::cli
