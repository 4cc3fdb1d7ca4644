#include <chrono>
#include <future>

#include <tenslet/files.hpp>
#include <tenslet/output_file.hpp>

#include "io/file.hpp"

namespace tenslet {

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  io::ReplacementFile file(path);
  file.write(std::as_bytes(std::span(bytes)));
  file.commit();
}

struct OutputFile::State {
  explicit State(const std::filesystem::path& path) : file(path) {}

  io::ReplacementFile file;
  std::size_t unsynced_bytes = 0;
  /// The disk takes what has been written while more is being made, so `commit` has little left.
  std::future<void> syncing;
};

OutputFile::OutputFile(const std::filesystem::path& path) : state_(std::make_unique<State>(path)) {}

OutputFile::~OutputFile() = default;

void OutputFile::write(std::span<const std::byte> bytes) {
  constexpr std::size_t bytes_per_sync = 64 << 20;
  State& state = *state_;
  state.file.write(bytes);
  state.unsynced_bytes += bytes.size();
  if (state.unsynced_bytes < bytes_per_sync) return;
  if (state.syncing.valid()) {
    if (state.syncing.wait_for(std::chrono::seconds(0)) == std::future_status::timeout) return;
    state.syncing.get();
  }
  state.syncing =
      std::async(std::launch::async | std::launch::deferred, [&state] { state.file.sync(); });
  state.unsynced_bytes = 0;
}

void OutputFile::commit(std::span<const std::byte> header) {
  if (state_->syncing.valid()) state_->syncing.get();
  state_->file.rewind();
  state_->file.write(header);
  state_->file.commit();
}

}  // namespace tenslet
