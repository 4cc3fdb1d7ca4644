#include "backends/cuda/bundle/format.hpp"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string_view>

#include <tenslet/sha256.hpp>

#include "backends/cuda/jit/headers.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

constexpr std::string_view magic = "Tenslet kernels\n";
constexpr std::uint32_t format_version = 1;
constexpr std::size_t number_bytes = 4;
constexpr std::size_t checksum_bytes = 64;
/// Some ten thousand kernels.
constexpr std::uintmax_t largest_file = std::uintmax_t{1} << 30;

void add_number(std::string& bytes, std::size_t number) {
  for (std::size_t at = 0; at < number_bytes; ++at) bytes += static_cast<char>(number >> 8 * at);
}

void add_text(std::string& bytes, std::string_view text) {
  add_number(bytes, text.size());
  bytes += text;
}

[[noreturn]] void refuse_damaged(const std::string& path) {
  fail<FileError>("{}: this kernel bundle is damaged or cut short; copy or make it again", path);
}

class Reader {
 public:
  Reader(const std::string& path, std::string_view bytes) : path_(path), rest_(bytes) {}

  bool is_done() const { return rest_.empty(); }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) refuse_damaged(path_);
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::uint32_t number() {
    const std::string_view bytes = take(number_bytes);
    std::uint32_t value = 0;
    for (std::size_t at = 0; at < number_bytes; ++at) {
      value |= std::uint32_t{static_cast<unsigned char>(bytes[at])} << 8 * at;
    }
    return value;
  }

  std::string text() { return std::string(take(number())); }

 private:
  const std::string& path_;
  std::string_view rest_;
};

/// Another kind of file is refused at its first bytes, however large it is.
std::string read_file(const std::string& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  require<FileError>(!error, "{}: cannot open the kernel bundle: {}", path, error.message());
  std::ifstream file(path, std::ios::binary);
  require<FileError>(file.is_open(), "{}: cannot open the kernel bundle for reading", path);
  std::string bytes(magic.size(), '\0');
  file.read(bytes.data(), std::ssize(bytes));
  require<FileError>(!bytes.starts_with("version https://"),
                     "{}: this is a Git LFS pointer, not the kernel bundle; run git lfs pull",
                     path);
  require<FileError>(bytes == magic, "{}: this is not a kernel bundle; `tenslet bundle` makes one",
                     path);
  require<FileError>(size <= largest_file,
                     "{}: a kernel bundle has at most {} bytes, but this has {}", path,
                     largest_file, size);
  bytes.resize(size);
  if (!file.seekg(0).read(bytes.data(), std::ssize(bytes))) refuse_damaged(path);
  return bytes;
}

}  // namespace

const std::string& library_identity() {
  static const std::string identity = [] {
    Sha256 hash;
    for (const Header& header : embedded_headers()) hash.append(header.text);
    return fmt::format("{}-{}", TENSLET_VERSION, hash.digits().substr(0, 16));
  }();
  return identity;
}

std::string encode_bundle(const BundleContents& contents) {
  std::string bytes(magic);
  add_number(bytes, format_version);
  add_text(bytes, contents.library);
  add_number(bytes, contents.compiler_version);
  add_number(bytes, contents.cubins.size());
  for (const auto& [key, cubin] : contents.cubins) {
    add_number(bytes, key.first);
    add_text(bytes, key.second);
    add_text(bytes, cubin);
  }
  bytes += sha256(bytes);
  require<UnsupportedError>(bytes.size() <= largest_file,
                            "a kernel bundle has at most {} bytes, but this one would have {}; "
                            "make one for each architecture",
                            largest_file, bytes.size());
  return bytes;
}

BundleContents read_bundle(const std::string& path) {
  const std::string bytes = read_file(path);
  Reader reader(path, bytes);
  reader.take(magic.size());
  // Another format may keep its checksum elsewhere, so this comes first.
  const std::uint32_t version = reader.number();
  require<FileError>(version == format_version,
                     "{}: this kernel bundle has format version {}, but this Tenslet reads {}; "
                     "make it again with `tenslet bundle`",
                     path, version, format_version);
  if (bytes.size() < checksum_bytes ||
      !bytes.ends_with(sha256(std::string_view(bytes).substr(0, bytes.size() - checksum_bytes)))) {
    refuse_damaged(path);
  }

  BundleContents contents{.library = reader.text()};
  require<FileError>(contents.library == library_identity(),
                     "{}: this kernel bundle is for Tenslet {}, but this is {}; make it again with "
                     "`tenslet bundle`",
                     path, contents.library.substr(0, checksum_bytes), library_identity());
  contents.compiler_version = static_cast<int>(reader.number());
  for (std::uint32_t left = reader.number(); left > 0; --left) {
    const BundleContents::Key key{static_cast<int>(reader.number()), reader.text()};
    contents.cubins[key] = reader.text();
  }
  reader.take(checksum_bytes);
  if (!reader.is_done()) refuse_damaged(path);
  return contents;
}

}  // namespace tenslet::cuda
