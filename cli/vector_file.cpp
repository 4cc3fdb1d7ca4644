#include "vector_file.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <bit>
#include <utility>

#include "records.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "both formats are little-endian");

using Json = nlohmann::ordered_json;

/// More rows than any disk holds, so that no real count takes more digits.
constexpr std::int64_t most_rows = 1'000'000'000'000;
constexpr std::size_t header_alignment = 64;

template <class Number>
std::string_view bytes_of(const Number& number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

/// `magic`, the length of the rest as a `Length`, and the text for that many rows, padded to the
/// length that it would need for `most_rows`.
template <class Length, class Describe>
std::string padded_header(std::string magic, std::int64_t rows, const Describe& describe) {
  const std::size_t start = magic.size() + sizeof(Length);
  const std::size_t end =
      (start + describe(most_rows).size() + header_alignment) / header_alignment * header_alignment;
  std::string header = std::move(magic);
  header.append(bytes_of(static_cast<Length>(end - start))).append(describe(rows));
  header.resize(end, ' ');
  return header;
}

}  // namespace

VectorFile::VectorFile(const std::string& path, std::int64_t width, bool has_lines,
                       Metadata metadata)
    : file_(path),
      is_npy_(lowercase_extension(path) == ".npy"),
      width_(width),
      has_lines_(has_lines),
      metadata_(std::move(metadata)) {
  const std::string placeholder = header();
  file_.write(std::as_bytes(std::span(placeholder)));
}

std::string VectorFile::header() const {
  if (is_npy_) {
    std::string header = padded_header<std::uint16_t>({"\x93NUMPY\1\0", 8}, rows_, [&](auto rows) {
      return fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows,
                         width_);
    });
    header.back() = '\n';
    return header;
  }
  return padded_header<std::uint64_t>("", rows_, [&](std::int64_t rows) {
    const std::int64_t end = rows * width_ * 4;
    Json tensors{{"__metadata__", metadata_}};
    tensors["embeddings"] = {
        {"dtype", "F32"}, {"shape", {rows, width_}}, {"data_offsets", {0, end}}};
    if (has_lines_) {
      tensors["lines"] = {{"dtype", "I64"},
                          {"shape", Json::array({rows})},
                          {"data_offsets", {end, end + rows * 8}}};
    }
    return dump(tensors);
  });
}

void VectorFile::write(std::span<const Item> items, std::span<const float> values) {
  file_.write(std::as_bytes(values));
  rows_ += std::ssize(items);
  for (const Item& item : items) {
    has_result_ |= item.error.empty();
    last_line_ = item.number;
    if (has_lines_ && !is_npy_) lines_.append(bytes_of(item.number));
  }
}

void VectorFile::finish() {
  if (!has_result_) return;
  lines_.drain([&](std::string_view piece) { file_.write(std::as_bytes(std::span(piece))); });
  const std::string start = header();
  file_.commit(std::as_bytes(std::span(start)));
  if (is_npy_ && has_lines_ && last_line_ > rows_) {
    note(fmt::format("{} skipped, so the rows' numbers differ from the lines'",
                     count_of(last_line_ - rows_, "blank line")));
  }
}

}  // namespace tenslet::cli
