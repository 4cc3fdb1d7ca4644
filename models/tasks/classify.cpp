#include <algorithm>
#include <numeric>

#include <tenslet/compile.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"
#include "loading/json.hpp"
#include "loading/registry.hpp"

namespace tenslet::models {
namespace {

Predictions likeliest(const Tensor& logits, const ImageNetwork::Spec& spec, std::int64_t top) {
  if (logits.numel() != std::ssize(spec.labels)) {
    fail<ArgumentError>("classify: the model has {} labels, but its head gives {} logits",
                        spec.labels.size(), logits.numel());
  }
  const bool are_independent = spec.multi_label || spec.labels.size() == 1;
  const auto scores = (are_independent ? sigmoid(logits) : softmax(logits)).to_vector<float>();
  // By logit, since scores may round to the same value.
  const auto values = logits.to_vector<float>();
  std::vector<std::int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int64_t at) { return values[at]; });

  Predictions predictions;
  for (const std::int64_t index : std::span(order).first(std::min(top, std::ssize(order)))) {
    predictions.push_back({index, spec.labels[index], scores[index]});
  }
  return predictions;
}

}  // namespace

struct ImageClassifier::State {
  // All the small files are checked before the weights are fetched.
  State(nn::Module& owner, const Checkpoint& checkpoint, DType dtype, Device device)
      : model(owner.add_child("model",
                              skeleton_for<ImageNetwork>(Task::classify, checkpoint, dtype))),
        processor(checkpoint) {
    if (model->spec().channels != 3)
      Json(checkpoint.require("config.json"))["num_channels"].refuse();
    model->load_checkpoint(checkpoint, {.dtype = dtype, .device = device});
  }

  /// float32 [pictures, labels], on the CPU.
  Tensor logits_of(std::span<const Tensor> pictures) const {
    const NoGradScope no_grad;
    const DType dtype = model->dtype();
    const std::int64_t side = processor.side();
    const Tensor batch = empty({std::ssize(pictures), side, side, 3}, dtype, "cpu");
    for (std::int64_t at = 0; at < std::ssize(pictures); ++at) {
      batch.select(0, at).copy_(pictures[at].permute({1, 2, 0}));
    }
    Tensor logits = forward(batch.to(model->device()).permute({0, 3, 1, 2})).to("cpu").to(float32);
    if (!all(isfinite(logits)).item<bool>()) {
      throw Error(dtype == float16
                      ? "classify: the model's values overflow float16: use bfloat16 or float32"
                      : "classify: the model gave values that are not finite: its weights may be "
                        "damaged");
    }
    return logits;
  }

  nn::Child<ImageNetwork> model;
  ImageProcessor processor;
  std::function<Tensor(const Tensor&)> forward =
      compile([this](const Tensor& pixels) { return model(pixels); });
};

ImageClassifier::ImageClassifier(const Checkpoint& checkpoint, DType dtype, Device device)
    : state_(std::make_shared<State>(*this, checkpoint, dtype, device)) {
  eval();
}

Predictions ImageClassifier::classify(const Picture& picture, std::int64_t top) const {
  return classify(std::vector{state_->processor(picture)}, top).front();
}

std::vector<Predictions> ImageClassifier::classify(const std::vector<Tensor>& pixels,
                                                   std::int64_t top) const {
  if (top < 1) fail<ArgumentError>("classify: top must be at least 1, but is {}", top);
  if (state_->model->is_training()) {
    fail<ArgumentError>("classify: the model is in training mode; call its eval() first");
  }
  const Shape shape{3, state_->processor.side(), state_->processor.side()};
  for (const Tensor& picture : pixels) {
    if (picture.shape() == shape && is_float(picture.dtype())) continue;
    fail<ArgumentError>("classify: expected the processor's float pixels {}, but got {} {}",
                        to_string(shape), to_string(picture.dtype()), to_string(picture.shape()));
  }

  const ImageNetwork::Spec spec = state_->model->spec();
  std::vector<Predictions> results;
  for (std::span rest(pixels); !rest.empty();) {
    InterruptScope::poll();
    const std::int64_t count = std::min(batch_size, std::ssize(rest));
    const Tensor logits = state_->logits_of(rest.first(count));
    for (std::int64_t row = 0; row < count; ++row) {
      results.push_back(likeliest(logits.select(0, row), spec, top));
    }
    rest = rest.subspan(count);
  }
  return results;
}

const ImageProcessor& ImageClassifier::processor() const { return state_->processor; }

}  // namespace tenslet::models
