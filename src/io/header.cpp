#include "io/header.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <set>
#include <string_view>

#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::io {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "files are read without swapping bytes");

constexpr std::int64_t length_bytes = 8;
constexpr const char* metadata_key = "__metadata__";

struct DTypeName {
  DType dtype;
  std::string_view name;
};

constexpr std::array<DTypeName, 15> dtype_names{{
    {float32, "F32"},
    {float16, "F16"},
    {bfloat16, "BF16"},
    {int32, "I32"},
    {bool_, "BOOL"},
    {float64, "F64"},
    {int64, "I64"},
    {int16, "I16"},
    {int8, "I8"},
    {uint64, "U64"},
    {uint32, "U32"},
    {uint16, "U16"},
    {uint8, "U8"},
    {float8_e4m3, "F8_E4M3"},
    {float8_e5m2, "F8_E5M2"},
}};

template <class... Values>
void check(bool condition, const InputFile& file, fmt::format_string<const Values&...> message,
           const Values&... values) {
  if (condition) return;
  std::string cause = fmt::format(message, values...);
  // A zero byte in a tensor's name would end the message early.
  std::ranges::replace(cause, '\0', '?');
  fail<FileError>("{}: {}", file.name(), cause);
}

/// Finds what building a tree would hide or choke on: a repeated key, and deep nesting.
class StructureChecker : public Json::json_sax_t {
 public:
  explicit StructureChecker(const InputFile& file) : file_(file) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    check(keys_.back().insert(name).second, file_, "the key '{:.200}' appears twice", name);
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    fail<FileError>("{}: its JSON is not valid, at byte {} of it", file_.name(), position);
  }

 private:
  bool enter() {
    check(keys_.size() < max_header_depth, file_, "its JSON nests deeper than the limit of {}",
          max_header_depth);
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  const InputFile& file_;
  std::vector<std::set<std::string>> keys_;
};

Json read_object(const InputFile& file, std::int64_t offset, std::int64_t bytes) {
  const std::string text = file.read_text(offset, bytes);
  StructureChecker checker(file);
  Json::sax_parse(text, &checker);
  Json object = Json::parse(text);
  check(object.is_object(), file, "its JSON is not an object");
  return object;
}

/// The member, or null if there is none.
const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string first_bytes(const InputFile& file) {
  return file.read_text(0, std::min<std::int64_t>(file.size(), 64));
}

/// Names what a file is, if it is one of those that are often taken for safetensors.
void reject_other_formats(const InputFile& file, std::string_view start) {
  check(!start.starts_with("version https://git-lfs"), file,
        "is a Git LFS pointer, not the file that it stands for: run `git lfs pull`");
  const bool pickle = start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  check(!pickle && !start.starts_with("PK\3\4"), file,
        "is a pickle or a zip archive, as torch.save writes, not safetensors: convert it");
  check(!start.starts_with("\xFF\xFE") && !start.starts_with("\xFE\xFF"), file,
        "is UTF-16 text, not safetensors. If it is an index, save it as UTF-8");
  check(!start.starts_with("GGUF"), file, "is a GGUF file, not safetensors");
  check(!start.starts_with("\x93NUMPY"), file, "is a NumPy array, not safetensors");
  check(!start.starts_with("<!") && !start.starts_with("<html"), file,
        "is a web page, not safetensors: download the file itself");
}

std::int64_t read_header_length(const InputFile& file) {
  const std::string start = first_bytes(file);
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min<std::size_t>(start.size(), length_bytes));
  const auto available =
      static_cast<std::uint64_t>(std::max<std::int64_t>(file.size() - length_bytes, 0));
  // A true length can look like a pickle's signature, but a header then follows it.
  const bool plausible = length <= max_header_bytes && available > 0 && start[length_bytes] == '{';
  if (!plausible) reject_other_formats(file, start);
  check(file.size() > 0, file, "is empty");
  check(available > 0, file, "is truncated: it has only {} bytes", file.size());
  check(length <= max_header_bytes, file,
        "is not safetensors, or its header of {} bytes is past the limit of {}", length,
        max_header_bytes);
  check(length <= available, file, "is truncated: its header needs {} bytes, but {} are there",
        length, available);
  return static_cast<std::int64_t>(length);
}

bool is_list_of_sizes(const Json& list) {
  return list.is_array() && std::all_of(list.begin(), list.end(), [](const Json& value) {
           return value.is_number_unsigned() &&
                  value.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max();
         });
}

Entry parse_entry(const InputFile& file, const std::string& name, const Json& fields) {
  const Json& dtype = member(fields, "dtype");
  const Json& shape = member(fields, "shape");
  const Json& offsets = member(fields, "data_offsets");
  check(dtype.is_string(), file, "tensor '{}' has no dtype", name);
  check(is_list_of_sizes(shape), file, "tensor '{}' has no valid shape", name);
  check(is_list_of_sizes(offsets) && offsets.size() == 2 && offsets[0] <= offsets[1], file,
        "tensor '{}' has no valid data_offsets", name);
  check(shape.size() <= max_rank, file, "tensor '{}' has {} axes, past the limit of {}", name,
        shape.size(), max_rank);

  const auto& dtype_name = dtype.get_ref<const std::string&>();
  const auto* known = std::ranges::find(dtype_names, dtype_name, &DTypeName::name);
  check(known != dtype_names.end(), file, "tensor '{}' has the dtype {}, which is not supported",
        name, dtype_name);

  Entry entry{name, known->dtype, shape.get<std::vector<std::int64_t>>()};
  entry.offset = offsets[0].get<std::int64_t>();
  entry.bytes = offsets[1].get<std::int64_t>() - entry.offset;

  // An empty tensor has strides too, so its other sizes must not overflow either.
  auto needed = static_cast<std::int64_t>(size_of(entry.dtype));
  for (const std::int64_t size : entry.shape) {
    check(!__builtin_mul_overflow(needed, std::max<std::int64_t>(size, 1), &needed), file,
          "the size of tensor '{}', {}, overflows", name, entry.shape);
  }
  if (std::ranges::count(entry.shape, 0) > 0) needed = 0;
  check(needed == entry.bytes, file, "tensor '{}' is {} {} and needs {} bytes, but is given {}",
        name, entry.dtype, entry.shape, needed, entry.bytes);
  return entry;
}

Metadata parse_metadata(const InputFile& file, const Json& object) {
  check(object.is_object() || object.is_null(), file, "its metadata is not an object");
  Metadata metadata;
  for (const auto& [key, value] : object.items()) {
    metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return metadata;
}

void check_coverage(const InputFile& file, const StoredHeader& header) {
  std::int64_t end = 0;
  for (const Entry& entry : header.entries) {
    check(entry.offset == end, file, "the data of tensor '{}' {}", entry.name,
          entry.offset < end ? "overlaps another's" : "comes after a gap");
    end += entry.bytes;
  }
  const std::int64_t available = file.size() - header.data_offset;
  check(end <= available, file, "is truncated: its tensors need {} bytes, but {} are there", end,
        available);
  check(end == available, file, "has {} bytes after its last tensor", available - end);
}

/// By name alone: a shard may be a link to anywhere, as all are in the Hugging Face cache.
bool stays_below(const std::string& name) {
  const std::filesystem::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

}  // namespace

bool is_index(const InputFile& file) {
  const std::string start = first_bytes(file);
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  // The upper half of a header's length is zero, and JSON text holds no zero byte.
  return first != std::string::npos && start[first] == '{' && start.find('\0') == std::string::npos;
}

Index read_index(const InputFile& file) {
  check(file.size() <= max_header_bytes, file, "an index of {} bytes is past the limit of {}",
        file.size(), max_header_bytes);
  const Json object = read_object(file, 0, file.size());
  const Json& weight_map = member(object, "weight_map");
  check(weight_map.is_object(), file, "is JSON, but not a safetensors index: it has no weight_map");

  Index index{.metadata = parse_metadata(file, member(object, "metadata"))};
  for (const auto& [name, shard] : weight_map.items()) {
    check(shard.is_string() && stays_below(shard.get<std::string>()), file,
          "the shard of tensor '{}', {:.200}, is not a file inside the index's folder", name,
          shard.dump());
    index.shards[name] = std::filesystem::path(shard.get<std::string>()).lexically_normal();
  }
  return index;
}

StoredHeader read_header(const InputFile& file) {
  const std::int64_t length = read_header_length(file);
  const Json object = read_object(file, length_bytes, length);

  StoredHeader header;
  header.data_offset = length_bytes + length;
  for (const auto& [name, fields] : object.items()) {
    if (name == metadata_key) {
      header.metadata = parse_metadata(file, fields);
    } else {
      header.entries.push_back(parse_entry(file, name, fields));
    }
  }
  std::ranges::sort(header.entries, {},
                    [](const Entry& entry) { return std::pair(entry.offset, entry.bytes); });
  check_coverage(file, header);
  return header;
}

std::string encode_header(const Header& header) {
  Json object = Json::object();
  if (!header.metadata.empty()) object[metadata_key] = header.metadata;
  for (const Entry& entry : header.entries) {
    require(entry.name != metadata_key, "save: the format reserves the name '{}'", metadata_key);
    Json& fields = object[entry.name];
    fields["dtype"] = std::ranges::find(dtype_names, entry.dtype, &DTypeName::dtype)->name;
    fields["shape"] = std::vector(entry.shape.begin(), entry.shape.end());
    fields["data_offsets"] = std::vector{entry.offset, entry.offset + entry.bytes};
  }

  std::string text;
  try {
    text = object.dump();
  } catch (const Json::type_error&) {
    fail("save: a tensor's name or the metadata is not valid UTF-8");
  }
  // The padding aligns the data for readers that map the file.
  const std::int64_t length = round_up(std::ssize(text), length_bytes);
  require(length <= max_header_bytes, "save: a header of {} bytes is past the limit of {}", length,
          max_header_bytes);
  text.resize(length, ' ');
  const auto prefix = std::bit_cast<std::array<char, length_bytes>>(length);
  return text.insert(0, prefix.data(), prefix.size());
}

}  // namespace tenslet::io
