#include <tenslet/files.hpp>

#include "io/file.hpp"

namespace tenslet {

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  io::ReplacementFile file(path);
  file.write(std::as_bytes(std::span(bytes)));
  file.commit();
}

}  // namespace tenslet
