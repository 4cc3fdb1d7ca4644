#include <tenslet/files.hpp>
#include <tenslet/output_file.hpp>

#include "io/file.hpp"

namespace tenslet {

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  io::ReplacementFile file(path);
  file.write(std::as_bytes(std::span(bytes)));
  file.commit();
}

struct OutputFile::State : io::ReplacementFile {
  using ReplacementFile::ReplacementFile;
};

OutputFile::OutputFile(const std::filesystem::path& path) : state_(std::make_unique<State>(path)) {}

OutputFile::~OutputFile() = default;

void OutputFile::write(std::span<const std::byte> bytes) { state_->write(bytes); }

void OutputFile::commit(std::span<const std::byte> header) {
  state_->rewind();
  state_->write(header);
  state_->commit();
}

}  // namespace tenslet
