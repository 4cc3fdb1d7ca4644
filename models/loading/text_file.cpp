#include "loading/text_file.hpp"

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "fail.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

void require_utf8(const std::filesystem::path& path, std::string_view text) {
  // Without its mark, UTF-16 of ASCII is valid UTF-8 in which every other byte is zero.
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    fail<FileError>("{}: is UTF-16 or UTF-32: save it as UTF-8", path.string());
  }
  const std::size_t at = utf8::valid_length(text);
  if (at == text.size()) return;
  fail<FileError>("{}: line {}: the byte 0x{:02X} is not valid UTF-8: save the file as UTF-8",
                  path.string(), 1 + std::ranges::count(text.substr(0, at), '\n'),
                  static_cast<unsigned char>(text[at]));
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail<FileError>("{}: cannot read it: {}", path.string(), error.message());
  if (size > max_text_file_bytes) {
    fail<FileError>("{}: its {} bytes are past the limit of {}", path.string(), size,
                    max_text_file_bytes);
  }
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    fail<FileError>("{}: cannot read it: {}", path.string(),
                    std::generic_category().message(errno));
  }
  if (text.starts_with("version https://git-lfs")) {
    fail<FileError>("{}: is a Git LFS pointer, not the file that it stands for: run `git lfs pull`",
                    path.string());
  }
  require_utf8(path, text);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

void for_each_line(const std::filesystem::path& path,
                   const std::function<void(std::string_view, std::int32_t)>& visit) {
  const std::string text = read_text_file(path);
  std::string_view rest = text;
  for (std::int32_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    visit(line.substr(0, line.find_last_not_of(" \t") + 1), number);
    rest.remove_prefix(line.size());
    rest.remove_prefix(std::min<std::size_t>(rest.starts_with("\r\n") ? 2 : 1, rest.size()));
  }
}

}  // namespace tenslet::models
