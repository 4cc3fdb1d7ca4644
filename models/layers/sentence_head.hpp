// What sentence-transformers puts after a transformer: pooling, then dense layers and normalizing.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/models/model.hpp>

#include "layers/pooling.hpp"
#include "loading/folder.hpp"
#include "loading/json.hpp"

namespace tenslet::models {

class SentenceHead {
 public:
  /// `modules` are the entries of modules.json after the first. None gives mean pooling. The dense
  /// layers become the list `dense` of `owner`.
  SentenceHead(nn::Module& owner, const Checkpoint& checkpoint, const std::vector<Json>& modules,
               std::int64_t width, Device device);

  /// Keeps at most this many leading dimensions of the result.
  void truncate(std::int64_t dimensions);

  /// States [rows, length, width] give float32 [rows * texts in a row, dimensions].
  Tensor operator()(const Tensor& states, const TextSpans& spans) const;

  /// Puts the dense layers' weights, as they are now, in their folders.
  void add_weights(ModelFiles& files) const;

  std::int64_t dimensions() const { return dimensions_; }
  const std::string& description() const { return description_; }

 private:
  void read_pooling(const Json& config);
  nn::Linear read_dense(const Checkpoint& folder, Device device);

  nn::Child<nn::ModuleList> dense_;
  /// For each dense layer, its folder and the shapes that its config.json stands for.
  std::vector<std::pair<std::string, Shapes>> dense_folders_;
  /// Their results are joined.
  std::vector<Pooling> pools_;
  std::vector<std::function<Tensor(const Tensor&)>> steps_;
  std::int64_t dimensions_;
  std::string description_;
};

}  // namespace tenslet::models
