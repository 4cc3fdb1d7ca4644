#include "npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include <tenslet/error.hpp>

#include "files.hpp"

namespace tenslet::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t header_alignment = 64;

constexpr std::array<std::pair<std::string_view, DType>, 12> descriptions{{{"'|b1'", bool_},
                                                                           {"'|i1'", int8},
                                                                           {"'|u1'", uint8},
                                                                           {"'<i2'", int16},
                                                                           {"'<u2'", uint16},
                                                                           {"'<i4'", int32},
                                                                           {"'<u4'", uint32},
                                                                           {"'<i8'", int64},
                                                                           {"'<u8'", uint64},
                                                                           {"'<f2'", float16},
                                                                           {"'<f4'", float32},
                                                                           {"'<f8'", float64}}};

/// What follows a key of the header, which is a Python dict without its spaces.
std::string_view after(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) throw ArgumentError("its header is damaged");
  return header.substr(at + key.size());
}

Shape shape_in(std::string_view header) {
  Shape shape;
  for (std::string_view rest = after(header, "'shape':("); !rest.starts_with(')');) {
    std::int64_t size = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
    if (error != std::errc()) throw ArgumentError("its shape is damaged");
    shape.push_back(size);
    rest.remove_prefix(end - rest.data());
    if (rest.starts_with(',')) rest.remove_prefix(1);
  }
  return shape;
}

Tensor parse(std::string_view bytes, Device device) {
  if (bytes.size() < 12 || !bytes.starts_with(magic)) throw ArgumentError("it is not an .npy file");
  const std::size_t start = bytes[magic.size()] == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t at = start; at-- > 8;)
    length = length << 8 | static_cast<std::uint8_t>(bytes[at]);
  if (length > bytes.size() - start) throw ArgumentError("it is cut short");
  std::string header(bytes.substr(start, length));
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');

  const std::string_view given = after(header, "'descr':");
  const auto* found = std::ranges::find_if(
      descriptions, [&](const auto& entry) { return given.starts_with(entry.first); });
  if (found == descriptions.end())
    throw ArgumentError("it must hold little-endian numbers or bools");
  Shape shape = shape_in(header);
  const bool is_column_major = after(header, "'fortran_order':").starts_with("True");
  if (is_column_major) std::ranges::reverse(shape);
  const Tensor x = from_bytes(std::as_bytes(std::span(bytes.substr(start + length))), shape,
                              found->second, device);
  return is_column_major ? x.T() : x;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path, Device device) {
  const File file = open_to_read(path.string());
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail_to("read", path, error);
  std::string bytes(size, '\0');
  if (std::fread(bytes.data(), 1, size, file.get()) != size) fail_to("read", path);
  try {
    return parse(bytes, device);
  } catch (const ArgumentError& cause) {
    throw FileError(fmt::format("{}: {}", path.string(), cause.what()));
  }
}

std::string npy_bytes(const Tensor& tensor) {
  const Tensor x =
      tensor.dtype() == bfloat16 || is_fp8(tensor.dtype()) ? tensor.to(float32) : tensor;
  std::string header = fmt::format(
      "{{'descr': {}, 'fortran_order': False, 'shape': ({}{})}}",
      std::ranges::find(descriptions, x.dtype(), &std::pair<std::string_view, DType>::second)
          ->first,
      fmt::join(x.shape(), ", "), x.rank() == 1 ? "," : "");
  header.append(header_alignment - (header.size() + 11) % header_alignment, ' ').push_back('\n');
  std::string bytes(magic);
  bytes += {1, 0, static_cast<char>(header.size() & 255), static_cast<char>(header.size() >> 8)};
  bytes += header;
  const std::size_t start = bytes.size();
  bytes.resize(start + x.numel() * size_of(x.dtype()));
  x.read(std::as_writable_bytes(std::span(bytes).subspan(start)));
  return bytes;
}

}  // namespace tenslet::cli
