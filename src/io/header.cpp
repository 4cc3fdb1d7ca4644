#include "io/header.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstring>
#include <limits>
#include <string_view>

#include "base/arithmetic.hpp"
#include "io/check_file.hpp"
#include "io/json_members.hpp"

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

/// The member, or null if there is none.
const Json& field(const Json& object, const char* key) {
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
  const Json& dtype = field(fields, "dtype");
  const Json& shape = field(fields, "shape");
  const Json& offsets = field(fields, "data_offsets");
  check(dtype.is_string(), file, "tensor '{:.200}' has no dtype", name);
  check(is_list_of_sizes(shape), file, "tensor '{:.200}' has no valid shape", name);
  check(is_list_of_sizes(offsets) && offsets.size() == 2 && offsets[0] <= offsets[1], file,
        "tensor '{:.200}' has no valid data_offsets", name);
  check(shape.size() <= max_rank, file, "tensor '{:.200}' has {} axes, past the limit of {}", name,
        shape.size(), max_rank);

  const auto& dtype_name = dtype.get_ref<const std::string&>();
  const auto* known = std::ranges::find(dtype_names, dtype_name, &DTypeName::name);
  check(known != dtype_names.end(), file,
        "tensor '{:.200}' has the dtype {:.200}, which is not supported", name, dtype_name);

  Entry entry{name, known->dtype, shape.get<std::vector<std::int64_t>>()};
  entry.offset = offsets[0].get<std::int64_t>();
  entry.bytes = offsets[1].get<std::int64_t>() - entry.offset;

  // An empty tensor has strides too, so its other sizes must not overflow either.
  auto needed = static_cast<std::int64_t>(size_of(entry.dtype));
  for (const std::int64_t size : entry.shape) {
    check(!__builtin_mul_overflow(needed, std::max<std::int64_t>(size, 1), &needed), file,
          "the size of tensor '{:.200}', {}, overflows", name, entry.shape);
  }
  if (std::ranges::count(entry.shape, 0) > 0) needed = 0;
  check(needed == entry.bytes, file,
        "tensor '{:.200}' is {} {} and needs {} bytes, but is given {}", name, entry.dtype,
        entry.shape, needed, entry.bytes);
  return entry;
}

/// Takes the section of metadata, and then each of its members.
void add_metadata(const InputFile& file, const Member& member, Metadata& metadata) {
  const Json& value = member.value;
  if (member.section.empty()) {
    check(value.is_object() || value.is_null(), file, "its metadata is not an object");
  } else {
    metadata[member.key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
}

bool belongs_to(const Member& member, std::string_view section) {
  return (member.section.empty() ? member.key : member.section) == section;
}

void check_coverage(const InputFile& file, const StoredHeader& header) {
  std::int64_t end = 0;
  for (const Entry& entry : header.entries) {
    check(entry.offset == end, file, "the data of tensor '{:.200}' {}", entry.name,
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
  // A path takes 50 bytes for each of its parts.
  if (name.size() >= PATH_MAX) return false;
  const std::filesystem::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

std::string parse_shard(const InputFile& file, const std::string& name, const Json& shard) {
  const std::string path = shard.is_string() ? shard.get<std::string>() : shard.dump();
  check(shard.is_string() && stays_below(path), file,
        "the shard of tensor '{:.200}', '{:.200}', is not a file inside the index's folder", name,
        path);
  return std::filesystem::path(path).lexically_normal();
}

std::string json_string(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail("save: a tensor's name or the metadata is not valid UTF-8");
  }
}

/// Each value is JSON already.
std::string json_object(const Metadata& members) {
  std::string text = "{";
  for (const auto& [key, value] : members) {
    text.append(text.size() > 1 ? "," : "").append(json_string(key)).append(":").append(value);
  }
  return text + "}";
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
  Index index;
  bool has_map = false;
  for_each_member(file, 0, file.size(), {"metadata", "weight_map"}, [&](const Member& member) {
    if (belongs_to(member, "metadata")) {
      add_metadata(file, member, index.metadata);
    } else if (member.section == "weight_map") {
      index.shards[member.key] = parse_shard(file, member.key, member.value);
    } else if (member.key == "weight_map") {
      has_map = member.value.is_object();
    }
  });
  check(has_map, file, "is JSON, but not a safetensors index: it has no weight_map");
  return index;
}

StoredHeader read_header(const InputFile& file) {
  const std::int64_t length = read_header_length(file);
  StoredHeader header;
  header.data_offset = length_bytes + length;
  for_each_member(file, length_bytes, length, {metadata_key}, [&](const Member& member) {
    if (belongs_to(member, metadata_key)) {
      add_metadata(file, member, header.metadata);
    } else {
      header.entries.push_back(parse_entry(file, member.key, member.value));
    }
  });
  std::ranges::sort(header.entries, {},
                    [](const Entry& entry) { return std::pair(entry.offset, entry.bytes); });
  check_coverage(file, header);
  return header;
}

std::string encode_header(const Header& header) {
  const std::int64_t members = std::max(
      std::ssize(header.entries) + (header.metadata.empty() ? 0 : 1), std::ssize(header.metadata));
  require(members <= max_members, "save: {} entries are past the limit of {}", members,
          max_members);
  // No tree is built, since nlohmann's ends the process if memory runs out while it is destroyed.
  Metadata object;
  Metadata texts;
  for (const auto& [key, value] : header.metadata) texts[key] = json_string(value);
  if (!texts.empty()) object[metadata_key] = json_object(texts);
  for (const Entry& entry : header.entries) {
    require(entry.name != metadata_key, "save: the format reserves the name '{}'", metadata_key);
    object[entry.name] =
        fmt::format(R"({{"data_offsets":[{},{}],"dtype":"{}","shape":[{}]}})", entry.offset,
                    entry.offset + entry.bytes,
                    std::ranges::find(dtype_names, entry.dtype, &DTypeName::dtype)->name,
                    fmt::join(entry.shape.begin(), entry.shape.end(), ","));
  }

  std::string text = json_object(object);
  // The padding aligns the data for readers that map the file.
  const std::int64_t length = round_up(std::ssize(text), length_bytes);
  require(length <= max_header_bytes, "save: a header of {} bytes is past the limit of {}", length,
          max_header_bytes);
  text.resize(length, ' ');
  const auto prefix = std::bit_cast<std::array<char, length_bytes>>(length);
  return text.insert(0, prefix.data(), prefix.size());
}

}  // namespace tenslet::io
