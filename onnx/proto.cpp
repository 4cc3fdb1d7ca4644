#include "proto.hpp"

#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <fstream>

namespace tenslet::onnx {
namespace {

namespace fs = std::filesystem;
using Wire = protozero::pbf_wire_type;

/// The fields of one message, in turn. Each getter checks the wire type, as protozero does not.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Calls `visit` with each field's number, and skips the field unless it was read.
  void each(const std::function<void(std::uint32_t)>& visit) {
    try {
      while (reader_.next()) {
        is_read_ = false;
        visit(reader_.tag());
        if (!is_read_) reader_.skip();
      }
    } catch (const protozero::exception&) {
      fail_as_damaged();
    }
  }

  std::int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// The bits of each number of a repeated field, packed or not.
  void repeated(Wire element, const std::function<void(std::uint64_t)>& visit) {
    const bool is_packed = reader_.wire_type() == Wire::length_delimited;
    protozero::pbf_reader& field = take(is_packed ? Wire::length_delimited : element);
    if (element == Wire::varint) {
      if (!is_packed) return visit(field.get_uint64());
      for (const std::uint64_t bits : field.get_packed_uint64()) visit(bits);
    } else if (element == Wire::fixed32) {
      if (!is_packed) return visit(field.get_fixed32());
      for (const std::uint32_t bits : field.get_packed_fixed32()) visit(bits);
    } else {
      if (!is_packed) return visit(field.get_fixed64());
      for (const std::uint64_t bits : field.get_packed_fixed64()) visit(bits);
    }
  }

 private:
  [[noreturn]] static void fail_as_damaged() {
    fail<ArgumentError>("it is cut short or damaged, or is not an ONNX model");
  }

  protozero::pbf_reader& take(Wire wire) {
    if (reader_.wire_type() != wire) fail_as_damaged();
    is_read_ = true;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool is_read_ = false;
};

/// The last field of that number, which holds bytes or a message.
std::optional<std::string_view> find_field(std::string_view message, std::uint32_t number) {
  std::optional<std::string_view> found;
  Fields fields(message);
  fields.each([&](std::uint32_t field) {
    if (field == number) found = fields.bytes();
  });
  return found;
}

std::string_view standard_as_empty(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

/// The numbers are those of the fields in onnx.proto.
class Parser {
 public:
  ModelProto model(std::string_view message) {
    ModelProto result;
    bool has_graph = false;
    Fields fields(message);
    fields.each([&](std::uint32_t field) {
      if (field == 7) result.graph = graph(fields.bytes());
      if (field == 8) add_opset(fields.bytes(), result.opsets);
      if (field == 25) result.functions.push_back(function(fields.bytes()));
      has_graph = has_graph || field == 7;
    });
    if (!has_graph) fail<ArgumentError>("it has no graph, so it is cut short or not an ONNX model");
    return result;
  }

 private:
  std::string_view entry(Fields& fields) {
    budget_.spend();
    return fields.bytes();
  }

  void add_opset(std::string_view message, Opsets& opsets) {
    budget_.spend();
    std::int64_t& version = opsets[standard_as_empty(find_field(message, 1).value_or(""))];
    Fields fields(message);
    fields.each([&](std::uint32_t field) {
      if (field == 2) version = fields.integer();
    });
  }

  FunctionProto function(std::string_view message) {
    budget_.spend();
    FunctionProto result;
    NodeProto& signature = result.signature;
    Fields fields(message);
    fields.each([&](std::uint32_t field) {
      if (field == 1) signature.op_type = fields.bytes();
      if (field == 4) signature.inputs.push_back(entry(fields));
      if (field == 5) signature.outputs.push_back(entry(fields));
      if (field == 7) result.nodes.push_back(node(entry(fields)));
      if (field == 9) add_opset(fields.bytes(), result.opsets);
      if (field == 10) signature.domain = standard_as_empty(fields.bytes());
      if (field == 11) add_attribute(entry(fields), signature.attributes);
      if (field == 13) signature.overload = fields.bytes();
    });
    return result;
  }

  GraphProto graph(std::string_view message) {
    if (++depth_ > max_depth) fail<ArgumentError>("its graphs nest more than {} deep", max_depth);
    GraphProto result;
    Fields fields(message);
    fields.each([&](std::uint32_t field) {
      if (field == 1) result.nodes.push_back(node(entry(fields)));
      if (field == 5) result.initializers.push_back(tensor(entry(fields)));
      if (field == 11) result.inputs.push_back(value_info(entry(fields)));
      if (field == 12) result.outputs.push_back(value_info(entry(fields)));
      if (field == 15) result.has_sparse_initializers = true;
    });
    --depth_;
    return result;
  }

  NodeProto node(std::string_view message) {
    NodeProto result{.bytes = message.size()};
    Fields fields(message);
    fields.each([&](std::uint32_t field) {
      if (field == 1) result.inputs.push_back(entry(fields));
      if (field == 2) result.outputs.push_back(entry(fields));
      if (field == 3) result.name = fields.bytes();
      if (field == 4) result.op_type = fields.bytes();
      if (field == 5) add_attribute(entry(fields), result.attributes);
      if (field == 7) result.domain = standard_as_empty(fields.bytes());
      if (field == 8) result.overload = fields.bytes();
    });
    if (result.op_type.empty()) fail<ArgumentError>("the node '{}' has no operator", result.name);
    return result;
  }

  void add_attribute(std::string_view message, Attributes& attributes) {
    AttributeProto result{.bytes = message.size()};
    std::string name;
    std::int64_t type = 0;
    const auto add_float = [&](std::uint64_t bits) {
      budget_.spend();
      result.floats.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    };
    const auto add_int = [&](std::uint64_t bits) {
      budget_.spend();
      result.ints.push_back(static_cast<std::int64_t>(bits));
    };
    Fields fields(message);
    fields.each([&](std::uint32_t field) {
      if (field == 1) name = fields.bytes();
      if (field == 2 || field == 7) fields.repeated(Wire::fixed32, add_float);
      if (field == 3 || field == 8) fields.repeated(Wire::varint, add_int);
      if (field == 4 || field == 9) result.strings.emplace_back(entry(fields));
      if (field == 5) result.tensor = std::make_shared<TensorProto>(tensor(fields.bytes()));
      if (field == 6) result.graph = std::make_shared<GraphProto>(graph(fields.bytes()));
      if (field == 20) type = fields.integer();
      if (field == 21) result.reference = fields.bytes();
    });
    // Some writers leave out a single value that is zero or empty.
    if (type == 1) result.floats.resize(1);
    if (type == 2) result.ints.resize(1);
    if (type == 3) result.strings.resize(1);
    attributes[name] = std::make_shared<AttributeProto>(std::move(result));
  }

  static TensorProto tensor(std::string_view message) {
    TensorProto result{.message = message};
    const auto add_size = [&](std::uint64_t size) {
      result.shape.push_back(static_cast<std::int64_t>(size));
    };
    Fields fields(message);
    fields.each([&](std::uint32_t field) {
      if (field == 1) fields.repeated(Wire::varint, add_size);
      if (field == 2) result.data_type = fields.integer();
      if (field == 8) result.name = fields.bytes();
    });
    element_count(result.shape);
    return result;
  }

  ValueInfoProto value_info(std::string_view message) {
    ValueInfoProto result{.name = find_field(message, 1).value_or("")};
    Fields type(find_field(find_field(message, 2).value_or(""), 1).value_or(""));
    type.each([&](std::uint32_t field) {
      if (field == 1) result.data_type = type.integer();
      if (field == 2) result.shape = shape(type.bytes());
    });
    return result;
  }

  std::vector<Dimension> shape(std::string_view message) {
    std::vector<Dimension> result;
    Fields dimensions(message);
    dimensions.each([&](std::uint32_t outer) {
      if (outer != 1) return;
      Dimension& dimension = result.emplace_back(std::string());
      Fields fields(entry(dimensions));
      fields.each([&](std::uint32_t field) {
        if (field == 2) dimension = std::string(fields.bytes());
        // Some exporters write -1 for a dynamic axis.
        if (const std::int64_t size = field == 1 ? fields.integer() : -1; size >= 0) {
          dimension = size;
        }
      });
    });
    return result;
  }

  Budget budget_;
  int depth_ = 0;
};

std::int64_t size_of_file(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error) fail<FileError>("{}: cannot read it: {}", path.string(), error.message());
  return static_cast<std::int64_t>(size);
}

std::string read_range(const fs::path& path, std::int64_t offset, std::int64_t length) {
  std::string bytes(length, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(offset).read(bytes.data(), length)) {
    fail<FileError>("{}: cannot read it", path.string());
  }
  return bytes;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// A link may also lead to where the model's own file does, as in the Hugging Face cache.
fs::path external_path(std::string_view location, const fs::path& model_path) {
  const fs::path name(location);
  const bool is_plain = !name.empty() && name.is_relative() &&
                        location.find('\0') == std::string_view::npos &&
                        std::find(name.begin(), name.end(), "..") == name.end();
  if (is_plain) {
    const fs::path folder = fs::canonical(fs::absolute(model_path).parent_path());
    const fs::path target = fs::weakly_canonical(folder / name);
    if (is_inside(target, folder) ||
        target.parent_path() == fs::canonical(model_path).parent_path()) {
      return folder / name;
    }
  }
  fail<ArgumentError>("its external weights '{}' lie outside its folder", location);
}

using Entries = std::map<std::string_view, std::string_view>;

std::string read_external(Entries entries, std::int64_t bytes, const fs::path& model_path) {
  const auto number = [&](std::string_view key, std::int64_t value) {
    if (!entries.contains(key)) return value;
    const std::string_view text = entries[key];
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < 0) {
      fail<ArgumentError>("an external tensor has the {} '{}'", key, text);
    }
    return value;
  };
  const fs::path path = external_path(entries["location"], model_path);
  const std::int64_t offset = number("offset", 0);
  if (const std::int64_t length = number("length", bytes); length != bytes) {
    fail<ArgumentError>("an external tensor of {} bytes has the length {}", bytes, length);
  }
  if (const std::int64_t size = size_of_file(path); offset > size || bytes > size - offset) {
    fail<FileError>("{}: it is cut short: it has {} bytes, but a tensor takes {} from {} on",
                    path.string(), size, bytes, offset);
  }
  return read_range(path, offset, bytes);
}

std::string widen_nibbles(std::string_view packed, std::int64_t count, bool is_signed) {
  std::string bytes(count, '\0');
  for (std::int64_t at = 0; at < count; ++at) {
    const int nibble = (static_cast<unsigned char>(packed[at / 2]) >> (at % 2 * 4)) & 15;
    bytes[at] = static_cast<char>(is_signed && nibble >= 8 ? nibble - 16 : nibble);
  }
  return bytes;
}

struct DataType {
  const char* name;
  std::optional<DType> dtype{};
};

/// In the order of their numbers.
constexpr std::array<DataType, 27> data_types{{{"other than a tensor"},
                                               {"float32", float32},
                                               {"uint8", uint8},
                                               {"int8", int8},
                                               {"uint16", uint16},
                                               {"int16", int16},
                                               {"int32", int32},
                                               {"int64", int64},
                                               {"string"},
                                               {"bool", bool_},
                                               {"float16", float16},
                                               {"float64", float64},
                                               {"uint32", uint32},
                                               {"uint64", uint64},
                                               {"complex64"},
                                               {"complex128"},
                                               {"bfloat16", bfloat16},
                                               {"float8e4m3fn", float8_e4m3},
                                               {"float8e4m3fnuz"},
                                               {"float8e5m2", float8_e5m2},
                                               {"float8e5m2fnuz"},
                                               {"uint4"},
                                               {"int4"},
                                               {"float4e2m1"},
                                               {"float8e8m0"},
                                               {"uint2"},
                                               {"int2"}}};

bool is_known(std::int64_t data_type) {
  return data_type >= 0 && data_type < std::ssize(data_types);
}

}  // namespace

std::optional<DType> dtype_for(std::int64_t data_type) {
  return is_known(data_type) ? data_types[data_type].dtype : std::nullopt;
}

std::string data_type_name(std::int64_t data_type) {
  return is_known(data_type) ? data_types[data_type].name : fmt::format("number {}", data_type);
}

void Budget::spend(std::size_t entries) {
  spent_ += entries;
  if (spent_ > max_entries) {
    fail<ArgumentError>("it has more than {} nodes, names and attributes", max_entries);
  }
}

ModelProto parse_model(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail<ArgumentError>("it is a Git LFS pointer; fetch the model with `git lfs pull`");
  }
  return Parser().model(bytes);
}

std::string read_model_file(const fs::path& path) {
  const std::int64_t size = size_of_file(path);
  if (size > max_file_bytes) fail<ArgumentError>("it has more than {} bytes", max_file_bytes);
  return read_range(path, 0, size);
}

Array read_tensor(const TensorProto& tensor, const fs::path& model_path) {
  const bool is_signed = tensor.data_type == int4_type;
  const bool has_nibbles = is_signed || tensor.data_type == uint4_type;
  Array array{.dtype = dtype_for(tensor.data_type).value_or(is_signed ? int8 : uint8),
              .shape = tensor.shape};
  const auto width = static_cast<std::int64_t>(size_of(array.dtype));
  const std::int64_t bytes = has_nibbles ? (array.numel() + 1) / 2 : array.numel() * width;

  Entries external;
  bool is_external = false;
  const auto append = [&](std::uint64_t bits) {
    array.bytes.append(reinterpret_cast<const char*>(&bits), width);
  };
  Fields fields(tensor.message);
  fields.each([&](std::uint32_t field) {
    if (field == 4) fields.repeated(Wire::fixed32, append);
    if (field == 5 || field == 7 || field == 11) fields.repeated(Wire::varint, append);
    if (field == 9) array.bytes = fields.bytes();
    if (field == 10) fields.repeated(Wire::fixed64, append);
    if (field == 14) is_external = fields.integer() == 1;
    if (field == 13) {
      const std::string_view entry = fields.bytes();
      external[find_field(entry, 1).value_or("")] = find_field(entry, 2).value_or("");
    }
  });
  if (is_external) array.bytes = read_external(std::move(external), bytes, model_path);
  if (std::ssize(array.bytes) != bytes) {
    fail<ArgumentError>("the tensor '{}' of {} {} takes {} bytes, but has {}", tensor.name,
                        data_type_name(tensor.data_type), to_string(tensor.shape), bytes,
                        array.bytes.size());
  }
  if (has_nibbles) array.bytes = widen_nibbles(array.bytes, array.numel(), is_signed);
  if (array.dtype == bool_) {
    for (char& byte : array.bytes) byte = static_cast<char>(byte != 0);
  }
  return array;
}

}  // namespace tenslet::onnx
