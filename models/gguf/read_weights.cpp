// A GGUF file's tensors, as transformers names and arranges them.
#include <utility>
#include <variant>

#include <tenslet/ops.hpp>
#include <tenslet/quantized_weight.hpp>

#include "gguf/architecture.hpp"
#include "gguf/model.hpp"
#include "loading/slabs.hpp"

namespace tenslet::models::gguf {
namespace {

class GgufWeights : public WeightReader {
 public:
  explicit GgufWeights(std::shared_ptr<const GgufModel> model) : model_(std::move(model)) {
    for (const auto& [stored, info] : model_->tensors()) {
      const bool is_in_config = stored == rope_factors_tensor || stored == short_factors_tensor ||
                                stored == long_factors_tensor;
      if (is_in_config) continue;
      const std::string name = architecture_.from_file_name(stored);
      if (!stored_names_.emplace(name, stored).second) {
        fail<FileError>("{}: holds {:.200} under two names", model_->name(), name);
      }
      const DType* dtype = std::get_if<DType>(&info.type);
      const bool is_as_stored = dtype != nullptr && !architecture_.has_one_added(stored);
      tensors_[name] = {is_as_stored ? *dtype : float32, info.shape};
    }
  }

  const TensorInfos& tensors() const override { return tensors_; }

  Tensor read(const std::string& name) override {
    const std::string& stored = stored_name(name);
    const WeightFormat* format = format_of(stored);
    const Tensor values = format != nullptr ? dequantize_weight(read_quantized(stored, *format))
                                            : read_rows(stored, 0, INT64_MAX);
    return architecture_.has_one_added(stored) ? values.to(float32) - 1 : values;
  }

  std::optional<std::int64_t> quantized_bytes(const std::string& name) const override {
    const std::string& stored = stored_name(name);
    if (format_of(stored) == nullptr) return {};
    return tensors_.at(name).shape[0] * model_->part_with(stored).read(stored, 0, 0).size(1);
  }

  nn::WeightPart read_matrix(const std::string& name) override {
    const std::string& stored = stored_name(name);
    if (const WeightFormat* format = format_of(stored)) return {read_quantized(stored, *format)};
    return {read(name)};
  }

 private:
  const std::string& stored_name(const std::string& name) const {
    const auto found = stored_names_.find(name);
    if (found == stored_names_.end()) {
      fail<FileError>("{}: holds no tensor '{:.200}'", model_->name(), name);
    }
    return found->second;
  }

  const WeightFormat* format_of(const std::string& stored) const {
    return std::get_if<WeightFormat>(&model_->tensors().at(stored).type);
  }

  /// Rows are quantized each by itself, so blocks are put in order just as floats are.
  Tensor read_rows(const std::string& stored, std::int64_t start, std::int64_t stop) const {
    Tensor rows = model_->part_with(stored).read(stored, start, stop);
    if (!architecture_.has_interleaved_rows(stored)) return rows;
    if (head_dim_ % 2 != 0 || rows.size(0) % head_dim_ != 0) {
      fail<FileError>("{}: {:.200} is not whole heads of {} rows, in pairs", model_->name(), stored,
                      head_dim_);
    }
    return deinterleave_rows(rows, head_dim_);
  }

  QuantizedWeight read_quantized(const std::string& stored, WeightFormat format) const {
    const std::int64_t together = architecture_.has_interleaved_rows(stored) ? head_dim_ : 1;
    return from_slabs(model_->tensors().at(stored).shape, together,
                      [&](std::int64_t first, std::int64_t rows) {
                        return from_gguf_blocks(read_rows(stored, first, first + rows), format);
                      });
  }

  std::shared_ptr<const GgufModel> model_;
  const Architecture& architecture_ = architecture_of(*model_);
  const std::int64_t head_dim_ = head_dim_of(*model_);
  TensorInfos tensors_;
  /// The file's name for each of `tensors_`.
  std::map<std::string, std::string> stored_names_;
};

}  // namespace

std::unique_ptr<WeightReader> open_weights(std::shared_ptr<const GgufModel> model) {
  return std::make_unique<GgufWeights>(std::move(model));
}

}  // namespace tenslet::models::gguf
