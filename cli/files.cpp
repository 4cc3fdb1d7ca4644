#include "files.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <tenslet/error.hpp>

namespace tenslet::cli {

namespace fs = std::filesystem;

void CloseFile::operator()(std::FILE* file) const {
  if (file != stdin) std::fclose(file);
}

void fail_to(std::string_view action, const fs::path& name, std::error_code error) {
  throw FileError(fmt::format("{}: cannot {} it: {}", name.string(), action, error.message()));
}

File open_to_read(const std::string& path) {
  File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_to("open", path);
  return file;
}

std::string lowercase_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return extension;
}

void check_writable(const fs::path& path) {
  const auto fail = [&](std::string_view reason) {
    throw FileError(fmt::format("{}: cannot write it: {}", path.string(), reason));
  };
  std::error_code ignored;
  const bool exists = fs::exists(path, ignored);
  if (fs::is_directory(path, ignored)) fail("it is a folder");
  if (exists && !fs::is_regular_file(path, ignored)) fail("it is not a regular file");
  // A file is replaced by a new one beside it, wherever a link leads.
  const fs::path folder = (exists ? fs::canonical(path) : fs::absolute(path)).parent_path();
  if (!fs::is_directory(folder, ignored)) fail("there is no folder " + folder.string());
  if (access(folder.c_str(), W_OK) != 0 || (exists && access(path.c_str(), W_OK) != 0)) {
    fail_to("write", path);
  }
}

}  // namespace tenslet::cli
