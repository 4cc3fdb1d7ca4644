#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/gguf.hpp>
#include <tenslet/interop.hpp>

#include "base/arithmetic.hpp"
#include "base/check.hpp"
#include "io/file.hpp"
#include "io/gguf_format.hpp"

namespace tenslet {
namespace {

using namespace io::gguf;

/// llama.cpp keeps a tensor's name in 64 bytes, with a zero at its end.
constexpr std::size_t max_name_bytes = 63;

class HeaderEncoder {
 public:
  HeaderEncoder(std::uint64_t tensors, std::uint64_t keys) : bytes_(magic) {
    put(latest_version);
    put(tensors);
    put(keys);
  }

  void add_key(const std::string& key, const GgufValue& value) {
    require(key != alignment_key, "write_gguf: the alignment is always {}", default_alignment);
    key_ = key;
    put(key);
    std::visit([&](const auto& held) { add_value(held); }, value);
  }

  void add_tensor(const std::string& name, const Shape& shape, const TensorType& type,
                  std::int64_t offset) {
    require(name.size() <= max_name_bytes, "write_gguf: the name '{:.200}' is past {} bytes", name,
            max_name_bytes);
    put(name);
    put(static_cast<std::uint32_t>(shape.size()));
    for (int axis = shape.size() - 1; axis >= 0; --axis) put(shape[axis]);
    put(type.number);
    put(offset);
  }

  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(bytes_)); }

 private:
  template <class Number>
  void put(const Number& number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void put(const std::string& text) {
    put(std::uint64_t{text.size()});
    bytes_ += text;
  }

  template <class Narrow>
  Narrow narrowed(std::int64_t value) const {
    require(std::in_range<Narrow>(value), "write_gguf: '{:.200}' cannot hold {}", key_, value);
    return static_cast<Narrow>(value);
  }

  template <class Value>
  void put_typed(ValueType type, const Value& value) {
    put(type);
    put(value);
  }

  void start_array(ValueType type, std::uint64_t count) {
    put(ValueType::array);
    put_typed(type, count);
  }

  void add_value(bool value) { put_typed(ValueType::boolean, value); }
  void add_value(std::int64_t value) { put_typed(ValueType::u32, narrowed<std::uint32_t>(value)); }
  void add_value(double value) { put_typed(ValueType::f32, static_cast<float>(value)); }
  void add_value(const std::string& value) { put_typed(ValueType::string, value); }

  void add_value(const std::vector<std::int64_t>& values) {
    start_array(ValueType::i32, values.size());
    for (const std::int64_t value : values) put(narrowed<std::int32_t>(value));
  }

  void add_value(const std::vector<double>& values) {
    start_array(ValueType::f32, values.size());
    for (const double value : values) put(static_cast<float>(value));
  }

  void add_value(const std::vector<std::string>& values) {
    start_array(ValueType::string, values.size());
    for (const std::string& value : values) put(value);
  }

  std::string bytes_;
  /// The one whose value is being written.
  std::string key_;
};

void write_aligned(io::ReplacementFile& file, std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, default_alignment> zeros{};
  file.write(bytes);
  file.write(std::span(zeros).first(round_up(std::ssize(bytes), default_alignment) - bytes.size()));
}

}  // namespace

void write_gguf(const std::filesystem::path& path, const GgufMetadata& metadata,
                const GgufTensorInfos& tensors,
                const std::function<Tensor(const std::string& name)>& make) {
  HeaderEncoder header(tensors.size(), metadata.size());
  for (const auto& [key, value] : metadata) header.add_key(key, value);
  std::map<std::string, StoredForm> forms;
  std::int64_t offset = 0;
  for (const auto& [name, info] : tensors) {
    const auto* const type = std::ranges::find(tensor_types, info.type, &TensorType::type);
    require(type != tensor_types.end(), "write_gguf: GGUF lacks the type of tensor '{}'", name);
    const std::optional<StoredForm> form = stored_form(*type, info.shape);
    if (!form || offset > INT64_MAX / 2) {
      fail("write_gguf: tensor '{}' of shape {} is too large, or is not rows of whole blocks of {}",
           name, info.shape, type->block_weights);
    }
    header.add_tensor(name, info.shape, *type, offset);
    offset += round_up(form->bytes, default_alignment);
    forms.emplace(name, *form);
  }

  io::ReplacementFile file(path);
  write_aligned(file, header.bytes());
  for (const auto& [name, form] : forms) {
    const Tensor tensor = make(name);
    require(tensor.dtype() == form.dtype && tensor.shape() == form.shape,
            "write_gguf: tensor '{}' was to be {} {}, but is {} {}", name, form.dtype, form.shape,
            tensor.dtype(), tensor.shape());
    const SharedView memory = lend(tensor.detach().to("cpu").contiguous());
    write_aligned(
        file, {static_cast<const std::byte*>(memory.data), static_cast<std::size_t>(form.bytes)});
  }
  file.commit();
}

}  // namespace tenslet
