// What sentence-transformers puts after a transformer: pooling, then dense layers and normalizing.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/models/model.hpp>

#include "loading/folder.hpp"
#include "loading/json.hpp"

namespace tenslet::models {

/// The class that an entry of modules.json names, without its package, which moves between
/// versions. Refuses a class from outside sentence-transformers.
std::string module_class(const Json& module);

class SentenceHead {
 public:
  /// `modules` are the entries of modules.json after the first. None gives mean pooling. The dense
  /// layers become the list `dense` of `owner`.
  SentenceHead(nn::Module& owner, const Checkpoint& checkpoint, const std::vector<Json>& modules,
               std::int64_t width, Device device);

  /// Keeps at most this many leading dimensions of the result.
  void truncate(std::int64_t dimensions);

  /// States [batch, length, width] and a bool `keep` [batch, length], whose padding is on the
  /// right, give float32 [batch, dimensions].
  Tensor operator()(const Tensor& states, const Tensor& keep) const;

  /// Puts the dense layers' weights, as they are now, in their folders.
  void add_weights(ModelFiles& files) const;

  std::int64_t dimensions() const { return dimensions_; }
  const std::string& description() const { return description_; }

 private:
  using Pool = Tensor (*)(const Tensor& states, const Tensor& keep);

  void read_pooling(const Json& config);
  nn::Linear read_dense(const Checkpoint& folder, Device device);

  nn::Child<nn::ModuleList> dense_;
  /// For each dense layer, its folder and the shapes that its config.json stands for.
  std::vector<std::pair<std::string, Shapes>> dense_folders_;
  /// Their results are joined.
  std::vector<Pool> pools_;
  std::vector<std::function<Tensor(const Tensor&)>> steps_;
  std::int64_t dimensions_;
  std::string description_;
};

}  // namespace tenslet::models
