#include "loading/loader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include <tenslet/ops.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

bool is_real(DType dtype) { return is_float(dtype) || dtype == float64; }

/// Whether the rows of `next` can follow those of `part` in one quantized matrix.
bool can_join(const nn::WeightPart& part, const nn::WeightPart& next) {
  constexpr std::int64_t tile_rows = 16;
  const auto* above = std::get_if<QuantizedWeight>(&part.matrix);
  const auto* below = std::get_if<QuantizedWeight>(&next.matrix);
  if (above == nullptr || below == nullptr || above->format != below->format ||
      above->out % tile_rows != 0) {
    return false;
  }
  if (!part.columns || !next.columns) return !part.columns && !next.columns;
  return part.columns->to_vector<std::int32_t>() == next.columns->to_vector<std::int32_t>();
}

void join(nn::WeightPart& part, const nn::WeightPart& next) {
  auto& weight = std::get<QuantizedWeight>(part.matrix);
  weight.data = concat({weight.data, next.data()});
  weight.out += next.shape()[0];
}

}  // namespace

Loader::Loader(const Checkpoint& checkpoint, NameTable table, const NamedTensors& state)
    : model_name_(checkpoint.name()), table_(std::move(table)), reader_(checkpoint.open_weights()) {
  index_names();
  check(state);
  if (table_.compare_tied) compare_copies();
}

void Loader::index_names() {
  for (const auto& [stored, info] : reader_->tensors()) {
    const std::string name = canonical_name(table_, stored);
    if (is_head(table_, name) || matches_any(table_.ignored, name)) continue;
    if (!names_.emplace(name, stored).second) {
      fail<FileError>("{}: holds {} under two names", model_name_, name);
    }
  }
  for (const auto& [copy, original] : table_.tied) {
    const auto found = names_.extract(copy);
    if (found && !names_.emplace(original, found.mapped()).second) {
      copies_.emplace_back(found.mapped(), names_.at(original));
    }
  }
}

// Fine-tuning often unties a head and leaves config.json as it was.
void Loader::compare_copies() const {
  for (const auto& [copy, original] : copies_) {
    const TensorInfo& info = reader_->tensors().at(copy);
    if (is_float(info.dtype) && info.shape == reader_->tensors().at(original).shape &&
        !max(reader_->read(copy) != reader_->read(original).to(info.dtype)).item<bool>()) {
      continue;
    }
    fail<FileError>(
        "{}: {} differs from {}, but config.json ties them. To use it, set tie_word_embeddings to "
        "false",
        model_name_, copy, original);
  }
}

void Loader::check(const NamedTensors& state) {
  std::vector<std::string> faults;
  std::set<std::string> wanted;
  for (const auto& [key, tensor] : state) {
    for (const auto& [stored, shape] : stored_form(table_, key, tensor.shape()).parts) {
      const std::string name = canonical_name(table_, stored);
      wanted.insert(name);
      const auto found = names_.find(name);
      const TensorInfo* info =
          found == names_.end() ? nullptr : &reader_->tensors().at(found->second);
      if (!is_real(tensor.dtype()) && shape.empty()) {
        // No result depends on a counter, and converted checkpoints often have none.
        if (info != nullptr && info->shape != shape) names_.erase(found);
      } else if (info == nullptr) {
        if (!matches_any(table_.inert, name)) faults.push_back(name + " is missing");
      } else if (info->shape != shape) {
        faults.push_back(fmt::format("{} should be {}, but is {}", name, to_string(shape),
                                     to_string(info->shape)));
      } else if (is_real(tensor.dtype()) && !is_real(info->dtype)) {
        faults.push_back(fmt::format("{} is {}, not a float", name, to_string(info->dtype)));
      }
    }
  }
  for (const auto& [name, stored] : names_) {
    if (!wanted.contains(name) && !matches_any(table_.kept, name)) {
      faults.push_back(name + " is not expected");
    }
  }
  if (!faults.empty()) {
    fail<FileError>("{}: the weights do not fit config.json:\n  {}", model_name_,
                    fmt::format("{}", fmt::join(faults, "\n  ")));
  }
}

const std::string* Loader::find(const StoredForm::Part& part) const {
  const auto found = names_.find(canonical_name(table_, part.name));
  return found == names_.end() ? nullptr : &found->second;
}

std::vector<std::string> Loader::find_parts(const std::string& name, const Shape& shape) const {
  std::vector<std::string> found;
  for (const StoredForm::Part& part : stored_form(table_, name, shape).parts) {
    if (const std::string* stored = find(part)) found.push_back(*stored);
  }
  return found;
}

bool Loader::is_packed(const std::string& name, const Shape& shape) const {
  return find_parts(name, shape).size() > 1;
}

bool Loader::is_quantized(const std::string& name, const Shape& shape) const {
  return std::ranges::any_of(find_parts(name, shape), [&](const std::string& stored) {
    return reader_->quantized_bytes(stored).has_value();
  });
}

std::int64_t Loader::stored_bytes(const std::string& name, const Shape& shape) const {
  std::int64_t total = 0;
  for (const std::string& stored : find_parts(name, shape)) {
    const TensorInfo& info = reader_->tensors().at(stored);
    total += reader_->quantized_bytes(stored).value_or(
        std::accumulate(info.shape.begin(), info.shape.end(),
                        static_cast<std::int64_t>(size_of(info.dtype)), std::multiplies()));
  }
  return total;
}

DType Loader::float_dtype(const std::string& name, const Shape& shape) const {
  std::set<DType> dtypes;
  for (const std::string& stored : find_parts(name, shape)) {
    dtypes.insert(reader_->tensors().at(stored).dtype);
  }
  return dtypes.size() == 1 && is_float(*dtypes.begin()) ? *dtypes.begin() : float32;
}

Tensor Loader::read(const std::string& name, const Shape& shape, DType dtype) const {
  const StoredForm form = stored_form(table_, name, shape);
  std::vector<Tensor> parts;
  parts.reserve(form.parts.size());
  for (const StoredForm::Part& part : form.parts) {
    const std::string* stored = find(part);
    const Tensor values =
        stored != nullptr ? reader_->read(*stored).to(dtype) : zeros(part.shape, dtype, "cpu");
    parts.push_back(form.transposed ? values.T() : values);
  }
  return parts.size() == 1 ? parts.front() : concat(parts);
}

std::vector<nn::WeightPart> Loader::read_parts(const std::string& name, const Shape& shape,
                                               DType dtype) const {
  if (stored_form(table_, name, shape).transposed) return {{read(name, shape, dtype)}};
  std::vector<nn::WeightPart> parts;
  for (const std::string& stored : find_parts(name, shape)) {
    nn::WeightPart part = reader_->read_matrix(stored);
    if (std::holds_alternative<Tensor>(part.matrix)) part.data() = part.data().to(dtype);
    if (!parts.empty() && can_join(parts.back(), part)) {
      join(parts.back(), part);
    } else {
      parts.push_back(std::move(part));
    }
  }
  return parts;
}

NamedTensors Loader::read_kept() const {
  NamedTensors kept;
  for (const auto& [name, stored] : names_) {
    if (matches_any(table_.kept, name)) kept.emplace(name, reader_->read(stored));
  }
  return kept;
}

std::vector<std::string> Loader::heads() const {
  std::vector<std::string> heads;
  for (const auto& [stored, info] : reader_->tensors()) {
    if (is_head(table_, canonical_name(table_, stored))) heads.push_back(stored);
  }
  return heads;
}

}  // namespace tenslet::models
