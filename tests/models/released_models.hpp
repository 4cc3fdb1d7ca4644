// The models whose files are in released/, as version 0.1 wrote them. Each state_dict there is
// beside the model's `result`, and its metadata has the `order` of the parameters.
#pragma once

#include <string>
#include <vector>

#include <tenslet/models/bert.hpp>
#include <tenslet/models/gpt2.hpp>
#include <tenslet/models/resnet.hpp>
#include <tenslet/models/trainer.hpp>
#include <tenslet/models/whisper.hpp>

namespace tenslet::testing::released {

inline const nn::Init on_cpu{.device = "cpu"};

inline models::Bert bert() {
  return models::Bert(
      {.vocabulary = 8, .positions = 4, .width = 4, .layers = 2, .heads = 2, .hidden = 6}, on_cpu);
}

inline models::Gpt2 gpt2() {
  return models::Gpt2(
      {.vocabulary = 8, .positions = 4, .width = 4, .layers = 2, .heads = 2, .hidden = 6}, on_cpu);
}

inline models::ResNet resnet() {
  return models::ResNet({.channels = 1, .stem_width = 2, .widths = {4, 4}, .depths = {1, 1}},
                        on_cpu);
}

inline models::Whisper whisper() {
  return models::Whisper({.vocabulary = 8,
                          .mel_bands = 2,
                          .width = 4,
                          .encoder = {3, 1, 2, 6},
                          .decoder = {4, 1, 2, 6}},
                         on_cpu);
}

inline Tensor ids() { return tensor<int>({3, 1, 7, 2}, Shape{1, 4}, "cpu"); }
inline Tensor waves(std::int64_t count) { return sin(arange(count, float32, "cpu")); }

inline Tensor result_of(const models::Bert& model) { return model(ids()); }
inline Tensor result_of(const models::Gpt2& model) { return model(ids()); }
inline Tensor result_of(const models::ResNet& model) {
  return model(waves(256).reshape({1, 1, 16, 16}));
}
inline Tensor result_of(const models::Whisper& model) {
  return model(waves(12).reshape({1, 2, 6}), ids());
}

/// The parameters' names, in the order that an optimizer's state has them.
inline std::string order_of(const nn::Module& model) {
  std::string order;
  for (const Tensor& parameter : model.parameters()) {
    for (const auto& [name, tensor] : model.state_dict()) {
      if (&tensor.state() == &parameter.state()) order += name + " ";
    }
  }
  return order;
}

/// A run of the GPT-2 above, whose checkpoints are of its second step.
inline models::TrainerOptions training(DType dtype) {
  return {.steps = 6, .batch = 2, .length = 4, .lr = 0.01, .seed = 3, .dtype = dtype};
}

inline std::vector<std::int32_t> tokens() {
  std::vector<std::int32_t> all(60);
  for (int at = 0; at < 60; ++at) all[at] = at * at % 7;
  return all;
}

}  // namespace tenslet::testing::released
