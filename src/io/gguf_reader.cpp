#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/gguf.hpp>
#include <tenslet/interop.hpp>
#include <tenslet/io.hpp>

#include "base/arithmetic.hpp"
#include "io/check_file.hpp"
#include "io/gguf_format.hpp"

namespace tenslet {
namespace {

using namespace io::gguf;
using io::check;
using io::InputFile;

/// Types that llama.cpp has, and that are refused by name.
constexpr std::pair<std::uint32_t, std::string_view> other_types[] = {
    {9, "Q8_1"},     {10, "Q2_K"},  {11, "Q3_K"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"},
    {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"}, {22, "IQ2_S"},   {23, "IQ4_XS"},
    {24, "I8"},      {25, "I16"},   {26, "I32"},    {27, "I64"},   {28, "F64"},     {29, "IQ1_M"},
    {34, "TQ1_0"},   {35, "TQ2_0"}, {39, "MXFP4"},  {40, "NVFP4"}, {41, "Q1_0"}};

/// Reads a header from its start, whose length nothing states.
class Cursor {
 public:
  explicit Cursor(const InputFile& file) : file_(file) {}

  std::int64_t position() const { return position_; }

  /// They last until the next call.
  std::string_view bytes(std::uint64_t count) {
    if (count > rest_.size()) refill(count);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    position_ += std::ssize(taken);
    return taken;
  }

  template <class Number>
  Number number() {
    Number value;
    std::memcpy(&value, bytes(sizeof value).data(), sizeof value);
    return value;
  }

  std::string string() { return std::string(bytes(number<std::uint64_t>())); }

 private:
  void refill(std::uint64_t count) {
    constexpr std::int64_t usual_bytes = 1 << 18;
    const std::int64_t left = file_.size() - position_;
    check(std::cmp_less_equal(count, left), file_,
          "is truncated or damaged: its header needs {} bytes at byte {}, but the file has {}",
          count, position_, file_.size());
    const auto needed = static_cast<std::int64_t>(count);
    const std::int64_t room = max_header_bytes - position_;
    check(needed <= room, file_, "its header is past the limit of {} bytes", max_header_bytes);
    buffer_ = file_.read_text(position_, std::min({std::max(needed, usual_bytes), left, room}));
    rest_ = buffer_;
  }

  const InputFile& file_;
  std::string buffer_;
  std::string_view rest_;
  std::int64_t position_ = 0;
};

struct Place {
  StoredForm form;
  /// From the start of the data.
  std::uint64_t offset;
};

struct Header {
  GgufMetadata metadata;
  GgufTensorInfos tensors;
  std::map<std::string, Place> places;
  std::int64_t data_offset = 0;
};

class HeaderParser {
 public:
  explicit HeaderParser(const InputFile& file) : file_(file), cursor_(file) {}

  Header parse() && {
    check_start();
    const std::uint64_t tensors = read_count("tensors");
    const std::uint64_t keys = read_count("keys");
    for (std::uint64_t number = 0; number < keys; ++number) read_key();
    for (std::uint64_t number = 0; number < tensors; ++number) read_tensor();
    const std::int64_t alignment = stated_alignment();
    header_.data_offset = round_up(cursor_.position(), alignment);
    check_places(alignment);
    return std::move(header_);
  }

 private:
  void check_start() {
    const std::string start = file_.read_text(0, std::min<std::int64_t>(file_.size(), 32));
    check(!start.empty(), file_, "is empty");
    check(!start.starts_with("version https://git-lfs"), file_,
          "is a Git LFS pointer, not the file that it stands for: run `git lfs pull`");
    check(!start.starts_with('<'), file_, "is a web page, not a GGUF file: download it again");
    check(cursor_.bytes(magic.size()) == magic, file_,
          "is not a GGUF file: it does not start with those four letters");
    const auto version = cursor_.number<std::uint32_t>();
    require<UnsupportedError>(version == 0 || version % (1 << 24) != 0,
                              "{}: is big-endian GGUF, which is not supported", file_.name());
    require<UnsupportedError>(version == 2 || version == latest_version,
                              "{}: is GGUF of version {}, which is not supported (supported: 2, 3)",
                              file_.name(), version);
  }

  std::uint64_t read_count(std::string_view what) {
    const auto count = cursor_.number<std::uint64_t>();
    check(count <= max_gguf_entries, file_, "its {} {} are past the limit of {}", count, what,
          max_gguf_entries);
    return count;
  }

  void read_key() {
    key_ = cursor_.string();
    check(!header_.metadata.contains(key_), file_, "has the key '{:.200}' twice", key_);
    header_.metadata[key_] = read_value(cursor_.number<ValueType>());
  }

  GgufValue read_value(ValueType type) {
    if (type == ValueType::array) return read_array();
    if (type == ValueType::string) return cursor_.string();
    if (type == ValueType::boolean) return read_integer(type) != 0;
    if (is_real(type)) return read_real(type);
    return read_integer(type);
  }

  GgufValue read_array() {
    const auto type = cursor_.number<ValueType>();
    const auto count = cursor_.number<std::uint64_t>();
    check(type != ValueType::array, file_, "the key '{:.200}' holds arrays in an array", key_);
    check(count <= elements_left_, file_,
          "with the {} of '{:.200}', its arrays are past the limit of {} elements", count, key_,
          max_gguf_elements);
    elements_left_ -= count;
    const auto list = [count](const auto& read) -> GgufValue {
      std::vector<decltype(read())> values(count);
      std::ranges::generate(values, read);
      return values;
    };
    if (type == ValueType::string) return list([&] { return cursor_.string(); });
    if (is_real(type)) return list([&] { return read_real(type); });
    return list([&] { return read_integer(type); });
  }

  static bool is_real(ValueType type) { return type == ValueType::f32 || type == ValueType::f64; }

  double read_real(ValueType type) {
    return type == ValueType::f32 ? cursor_.number<float>() : cursor_.number<double>();
  }

  std::int64_t read_integer(ValueType type) {
    switch (type) {
      case ValueType::boolean:
      case ValueType::u8:
        return cursor_.number<std::uint8_t>();
      case ValueType::i8:
        return cursor_.number<std::int8_t>();
      case ValueType::u16:
        return cursor_.number<std::uint16_t>();
      case ValueType::i16:
        return cursor_.number<std::int16_t>();
      case ValueType::u32:
        return cursor_.number<std::uint32_t>();
      case ValueType::i32:
        return cursor_.number<std::int32_t>();
      case ValueType::u64:
      case ValueType::i64:
        return cursor_.number<std::int64_t>();
      default:
        break;
    }
    check(false, file_, "is damaged: the key '{:.200}' has the unknown type {}", key_,
          static_cast<std::uint32_t>(type));
    return 0;
  }

  void read_tensor() {
    const std::string name = cursor_.string();
    const auto axes = cursor_.number<std::uint32_t>();
    check(axes >= 1 && axes <= max_axes, file_, "is damaged: tensor '{:.200}' has {} axes", name,
          axes);
    Shape shape;
    for (std::uint32_t axis = 0; axis < axes; ++axis)
      shape.insert(0, cursor_.number<std::int64_t>());
    const TensorType& type = find_type(name, cursor_.number<std::uint32_t>());
    require<UnsupportedError>(type.block_weights == 1 || axes == 2,
                              "{}: tensor '{:.200}' is quantized and has {} axes, as a mixture of "
                              "experts has, which is not supported",
                              file_.name(), name, axes);
    const std::optional<StoredForm> form = stored_form(type, shape);
    check(form.has_value(), file_,
          "is damaged: tensor '{:.200}' has the shape {}, which is too large, or is not rows of "
          "whole blocks of {}",
          name, shape, type.block_weights);
    check(header_.tensors.emplace(name, GgufTensorInfo{type.type, shape}).second, file_,
          "has tensor '{:.200}' twice", name);
    header_.places.emplace(name, Place{*form, cursor_.number<std::uint64_t>()});
  }

  const TensorType& find_type(const std::string& tensor, std::uint32_t number) const {
    const auto* const found = std::ranges::find(tensor_types, number, &TensorType::number);
    if (found != tensor_types.end()) return *found;
    std::string name = fmt::format("unknown type {}", number);
    for (const auto& [other, other_name] : other_types) {
      if (other == number) name = fmt::format("type {}", other_name);
    }
    fail<UnsupportedError>(
        "{}: tensor '{:.200}' has the {}, which is not supported (supported: F32, F16, BF16, Q8_0, "
        "Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K)",
        file_.name(), tensor, name);
  }

  std::int64_t stated_alignment() const {
    const auto found = header_.metadata.find(alignment_key);
    if (found == header_.metadata.end()) return default_alignment;
    const auto* value = std::get_if<std::int64_t>(&found->second);
    check(value != nullptr && *value > 0 && *value <= UINT32_MAX &&
              std::has_single_bit(static_cast<std::uint64_t>(*value)),
          file_, "is damaged: {} is not a power of two", alignment_key);
    return std::get<std::int64_t>(found->second);
  }

  /// No two tensors share bytes, so together they take no more memory than their file has.
  void check_places(std::int64_t alignment) const {
    std::vector<const std::pair<const std::string, Place>*> entries;
    entries.reserve(header_.places.size());
    for (const auto& entry : header_.places) entries.push_back(&entry);
    std::ranges::sort(entries, {}, [](const auto* entry) {
      return std::pair(entry->second.offset, entry->second.form.bytes);
    });
    std::uint64_t end = 0;
    for (const auto* entry : entries) {
      const auto& [name, place] = *entry;
      check(place.offset >= end && place.offset % alignment == 0 && place.offset <= INT64_MAX / 2,
            file_,
            "is damaged: tensor '{:.200}' has the offset {}, which is inside another tensor, not "
            "aligned, or too large",
            name, place.offset);
      end = place.offset + place.form.bytes;
    }
    const std::uint64_t needed = header_.data_offset + end;
    check(end == 0 || std::cmp_less_equal(needed, file_.size()), file_,
          "is truncated: its tensors need {} bytes, but it has {}. Download or copy it again",
          needed, file_.size());
  }

  const InputFile& file_;
  Cursor cursor_;
  Header header_;
  /// The one whose value is being read.
  std::string key_;
  std::uint64_t elements_left_ = max_gguf_elements;
};

}  // namespace

struct GgufReader::State {
  explicit State(const std::filesystem::path& path) : file(path) {}

  InputFile file;
  Header header = HeaderParser(file).parse();
};

GgufReader::GgufReader(const std::filesystem::path& path) : state_(std::make_shared<State>(path)) {}

const GgufMetadata& GgufReader::metadata() const { return state_->header.metadata; }

const GgufTensorInfos& GgufReader::tensors() const { return state_->header.tensors; }

Tensor GgufReader::read(const std::string& name, std::int64_t start, std::int64_t stop) const {
  const Header& header = state_->header;
  const auto found = header.places.find(name);
  check(found != header.places.end(), state_->file, "holds no tensor '{:.200}'", name);
  const auto& [form, offset] = found->second;
  const std::int64_t rows = form.shape[0];
  require(start >= 0 && start <= std::min(stop, rows),
          "GgufReader: expected a range of the {} rows of '{:.200}', but got [{}:{}]", rows, name,
          start, stop);
  Shape shape = form.shape;
  shape[0] = std::min(stop, rows) - start;
  Tensor result = empty(shape, form.dtype, "cpu");
  if (result.numel() == 0) return result;

  const std::int64_t row_bytes = form.bytes / rows;
  const std::int64_t bytes = shape[0] * row_bytes;
  const SharedView memory = lend(result);
  state_->file.read(header.data_offset + static_cast<std::int64_t>(offset) + start * row_bytes,
                    {static_cast<std::byte*>(memory.data), static_cast<std::size_t>(bytes)});
  return result;
}

}  // namespace tenslet
