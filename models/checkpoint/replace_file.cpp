#include "checkpoint/replace_file.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "fail.hpp"

namespace tenslet::models {

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  const std::filesystem::path temporary =
      path.parent_path() / fmt::format(".tenslet-{:08x}.tmp", std::random_device()());
  if (std::FILE* file = std::fopen(temporary.c_str(), "wbx")) {
    const bool is_written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                            std::fflush(file) == 0 && fsync(fileno(file)) == 0;
    if (std::fclose(file) == 0 && is_written && std::rename(temporary.c_str(), path.c_str()) == 0) {
      return;
    }
  }
  const std::error_code cause(errno, std::generic_category());
  unlink(temporary.c_str());
  fail<FileError>("{}: cannot write it: {}", path.string(), cause.message());
}

}  // namespace tenslet::models
