#include "loading/loader.hpp"

#include <fmt/format.h>

#include <set>
#include <utility>
#include <vector>

#include <tenslet/models/interrupt.hpp>
#include <tenslet/ops.hpp>

#include "fail.hpp"
#include "loading/name_table.hpp"

namespace tenslet::models {
namespace {

bool is_real(DType dtype) { return is_float(dtype) || dtype == float64; }

/// Uploads a convolution's filters channels-last, as its layer makes them, and all else as it is.
Tensor upload(const Tensor& host, Device device) {
  if (host.rank() != 3 && host.rank() != 4) return host.contiguous().to(device).detach();
  const Dims inward = host.rank() == 3 ? Dims{0, 2, 1} : Dims{0, 2, 3, 1};
  const Dims outward = host.rank() == 3 ? Dims{0, 2, 1} : Dims{0, 3, 1, 2};
  return host.permute(inward).contiguous().to(device).permute(outward).detach();
}

}  // namespace

Loader::Loader(const Checkpoint& checkpoint, NameTable table, const NamedTensors& state)
    : table_(std::move(table)), reader_(checkpoint.open_weights()) {
  index_names(checkpoint.name());
  check(checkpoint.name(), state);
}

void Loader::index_names(const std::string& checkpoint) {
  for (const auto& [stored, info] : reader_->tensors()) {
    const std::string name = canonical_name(table_, stored);
    if (is_head(table_, name) || matches_any(table_.ignored, name)) continue;
    if (!names_.emplace(name, stored).second) {
      fail<FileError>("{}: holds {} under two names", checkpoint, name);
    }
  }
  for (const auto& [copy, original] : table_.tied) {
    if (const auto found = names_.extract(copy)) names_.emplace(original, found.mapped());
  }
}

void Loader::check(const std::string& checkpoint, const NamedTensors& state) {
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
    fail<FileError>("{}: the weights do not fit config.json:\n  {}", checkpoint,
                    fmt::format("{}", fmt::join(faults, "\n  ")));
  }
}

Tensor Loader::read(const std::string& name, const Shape& shape, DType dtype) {
  const auto found = names_.find(canonical_name(table_, name));
  if (found == names_.end()) return zeros(shape, dtype, "cpu");
  return reader_->read(found->second).to(dtype);
}

// Cast, packed and laid out on the host, a tensor is one upload, and the device compiles no kernel.
void Loader::fill(const std::string& name, const Tensor& target, Device device) {
  InterruptScope::poll();
  const StoredForm form = stored_form(table_, name, target.shape());
  std::vector<Tensor> parts;
  parts.reserve(form.parts.size());
  for (const StoredForm::Part& part : form.parts) {
    const Tensor values = read(part.name, part.shape, target.dtype());
    parts.push_back(form.transposed ? values.T() : values);
  }
  target.set_data(upload(parts.size() == 1 ? parts.front() : concat(parts), device));
}

NamedTensors Loader::read_kept() {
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

void load_weights(const nn::Module& module, const Checkpoint& checkpoint, const NameTable& table,
                  Device device) {
  const NamedTensors state = module.state_dict();
  Loader loader(checkpoint, table, state);
  for (const auto& [name, tensor] : state) loader.fill(name, tensor, device);
}

}  // namespace tenslet::models
